package facts

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

// Name is something that one object defines and another may refer to.
type Name struct {
	// Sort is a resource, a kind where the reference has one, or one of the sorts of ports.
	Sort string
	// Text has the key after a slash, if the name is that of an entry of a ConfigMap or Secret.
	Text string
}

// The sorts of ports. A number is that of a container's port.
const (
	PortName   = "port"
	PortNumber = "port number"
)

// Reference is an object's use of a name.
type Reference struct {
	Name
	By history.Object
	// Path is that of the field, with a dot before each part and without indexes.
	Path string
}

// referringFields has the sort of name that Kubernetes' API keeps in a text field, by the end of the field's path.
var referringFields = map[string]string{
	".port": PortName, ".targetPort": PortName, ".serviceName": "services", ".service.name": "services",
	".secretName": "secrets", ".secretRef.name": "secrets", ".secretKeyRef.name": "secrets", ".secret.name": "secrets",
	".configMap.name": "configmaps", ".configMapRef.name": "configmaps", ".configMapKeyRef.name": "configmaps",
	".claimName": "persistentvolumeclaims", ".serviceAccountName": "serviceaccounts",
}

// numberedPorts are the ends of the paths at which a number stands for a container's port.
var numberedPorts = []string{".ports.targetPort", ".httpGet.port", ".tcpSocket.port", ".grpc.port"}

// ScaleTarget is the path at which an autoscaler names its workload.
const ScaleTarget = ".spec.scaleTargetRef.name"

var serviceAddress = regexp.MustCompile(`([a-z0-9-]+)\.[a-z0-9-]+\.svc\b`)

// Names returns those that the objects define, and the references that the operator's own objects make.
func (s *State) Names() (defined sets.Set[Name], references []Reference) {
	defined = sets.New[Name]()
	for key, object := range s.Live() {
		defined.Insert(Name{key.Resource, key.Name}, Name{object.GetKind(), key.Name})
		data, _ := object.Object["data"].(map[string]any)
		for entry := range data {
			defined.Insert(Name{key.Resource, key.Name + "/" + entry})
		}
		// What Kubernetes has made from a child, such as an earlier ReplicaSet, neither defines a port nor refers to anything.
		if s.Objects[key].Creator != history.Operator {
			continue
		}
		walk("", Content(object), func(path string, value any, siblings map[string]any) {
			if strings.HasSuffix(path, ".ports.name") {
				defined.Insert(Name{PortName, fmt.Sprint(value)})
			} else if strings.HasSuffix(path, ".ports.containerPort") {
				defined.Insert(Name{PortNumber, fmt.Sprint(value)})
			}
			for _, name := range namesAt(path, value, siblings) {
				references = append(references, Reference{name, key, path})
			}
		})
	}
	return defined, references
}

// namesAt returns those that the value of one field refers to.
func namesAt(path string, value any, siblings map[string]any) (names []Name) {
	endsPath := func(ending string) bool { return strings.HasSuffix(path, ending) }
	if _, isNumber := value.(int64); isNumber && slices.ContainsFunc(numberedPorts, endsPath) {
		return []Name{{PortNumber, fmt.Sprint(value)}}
	}
	text, isText := value.(string)
	if !isText || siblings["optional"] == true {
		return nil
	}
	if kind, hasKind := siblings["kind"].(string); hasKind && path == ScaleTarget {
		return []Name{{kind, text}}
	}
	for ending, sort := range referringFields {
		if !endsPath(ending) {
			continue
		}
		names = append(names, Name{sort, text})
		if entry, hasKey := siblings["key"].(string); hasKey {
			names = append(names, Name{sort, text + "/" + entry})
		}
	}
	for _, match := range serviceAddress.FindAllStringSubmatch(text, -1) {
		names = append(names, Name{"services", match[1]})
	}
	return names
}

// WorkloadsNaming returns those of the operator's workloads that refer to an object.
func (s *State) WorkloadsNaming(key history.Object) (workloads []history.Object) {
	_, references := s.Names()
	for _, r := range references {
		if r.Name == (Name{key.Resource, key.Name}) && IsWorkload(r.By.Resource) {
			workloads = append(workloads, r.By)
		}
	}
	return workloads
}

// walk visits the value of each field, with the object that has it.
func walk(path string, value any, visit func(path string, value any, siblings map[string]any)) {
	items, _ := value.([]any)
	for _, item := range items {
		walk(path, item, visit)
	}
	fields, _ := value.(map[string]any)
	for key, field := range fields {
		visit(path+"."+key, field, fields)
		walk(path+"."+key, field, visit)
	}
}
