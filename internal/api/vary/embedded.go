package vary

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
)

// kubernetesType is a type that CRDs embed. It is varied as one unit, with values that are known to be good.
type kubernetesType struct {
	// fields are those by which it is recognised.
	fields string
	// most limits its fields, where a type of the operator's own might have the same ones among others.
	most int
	// least is a small value, in JSON. A type that refers to other objects has none.
	least string
	// edits are merged into the sample's value, by what they do.
	edits map[string]string
	// inner is the one field that is varied further.
	inner string
}

const (
	container   = `{"name":"audit","image":"example.com/audit:1"}`
	podTemplate = `{"template":{"spec":{"containers":[` + container + `]}}}`
	toleration  = `{"key":"audit","operator":"Exists"}`
	// The server fills in the apiVersion of a fieldRef, which trips a naive comparison.
	variable = `{"name":"AUDIT","valueFrom":{"fieldRef":{"fieldPath":"metadata.name"}}}`
	// 1024Mi is not in the form that the server stores, which does the same.
	resources = `{"requests":{"memory":"1024Mi"},"limits":{"memory":"2048Mi"}}`
)

var kubernetesTypes = []kubernetesType{
	{fields: "containers restartPolicy ephemeralContainers", least: `{"containers":[` + container + `]}`, edits: map[string]string{
		"change the image in": `{"containers":[{"image":"example.com/audit:2"}]}`,
		"add a variable to":   `{"containers":[{"env":[` + variable + `]}]}`,
		"add a toleration to": `{"tolerations":[` + toleration + `]}`,
	}},
	{fields: "image terminationMessagePath", least: container, edits: map[string]string{
		"change the image in": `{"image":"example.com/audit:2"}`,
		"add a variable to":   `{"env":[` + variable + `]}`,
	}},
	{fields: "template backoffLimit completions", least: podTemplate, inner: "template"},
	{fields: "template podManagementPolicy serviceName", least: `{}`, inner: "template"},
	{fields: "template progressDeadlineSeconds selector", least: `{}`, inner: "template"},
	{fields: "labels annotations namespace name", most: 6, least: `{}`, edits: map[string]string{
		"add a label to":       `{"labels":{"audit":"1"}}`,
		"add an annotation to": `{"annotations":{"audit":"1"}}`,
	}},
	{fields: "limits requests", most: 3, least: resources, edits: map[string]string{"change the memory in": resources}},
	{fields: "nodeAffinity podAffinity", most: 3, least: `{"nodeAffinity":{"preferredDuringSchedulingIgnoredDuringExecution":[{"weight":1,"preference":{"matchExpressions":[` + toleration + `]}}]}}`},
	{fields: "tolerationSeconds effect", least: toleration},
	{fields: "name value valueFrom", most: 3, least: variable},
	{fields: "name emptyDir hostPath", least: `{"name":"audit","emptyDir":{}}`},
	{fields: "emptyDir hostPath nfs", least: `{"emptyDir":{}}`},
	{fields: "httpGet periodSeconds", least: `{"exec":{"command":["true"]},"periodSeconds":7}`},
	{fields: "postStart preStop", most: 3, least: `{"preStop":{"exec":{"command":["true"]}}}`},
	{fields: "runAsUser seLinuxOptions", least: `{"runAsUser":1234}`},
	{fields: "maxSkew topologyKey", least: `{"maxSkew":1,"topologyKey":"kubernetes.io/hostname","whenUnsatisfiable":"ScheduleAnyway"}`},
	{fields: "matchLabels matchExpressions", most: 2, least: `{"matchLabels":{"audit":"1"}}`},
	{fields: "accessModes volumeMode dataSource", least: `{"accessModes":["ReadWriteOnce"],"resources":{"requests":{"storage":"1024Mi"}}}`},
	{fields: "clusterIP sessionAffinity ports", least: `{}`, edits: map[string]string{"set the session affinity in": `{"sessionAffinity":"ClientIP"}`}},
	{fields: "nameservers searches options", least: `{"options":[{"name":"ndots","value":"2"}]}`},
	{fields: "containerPort hostPort", most: 5, least: `{"name":"audit","containerPort":8088}`},
	{fields: "ports from", most: 2, least: `{"ports":[{"port":8088}]}`},
	{fields: "ports to", most: 2, least: `{"ports":[{"port":8088}]}`},
	{fields: "mountPath mountPropagation"},
	{fields: "configMapRef secretRef prefix"},
	{fields: "key name optional", most: 3},
	{fields: "items defaultMode optional", most: 4},
	{fields: "fieldPath resourceVersion uid"},
}

// podFields are the fields of a pod's spec and of a container that operators pass on under the same name.
var podFields = sets.New("affinity", "dnsConfig", "env", "hostAliases", "imagePullSecrets", "initContainers", "lifecycle", "livenessProbe", "nodeSelector",
	"podSecurityContext", "priorityClassName", "readinessProbe", "resources", "runtimeClassName", "schedulerName", "securityContext", "serviceAccountName",
	"startupProbe", "tolerations", "topologySpreadConstraints", "volumes")

func embeddedType(s *schema.Structural) *kubernetesType {
	lacks := func(field string) bool {
		_, has := s.Properties[field]
		return !has
	}
	for i, known := range kubernetesTypes {
		if !slices.ContainsFunc(strings.Fields(known.fields), lacks) && (known.most == 0 || len(s.Properties) <= known.most) {
			return &kubernetesTypes[i]
		}
	}
	return nil
}

func (p place) embedded(known *kubernetesType) {
	own := p.value
	if own == nil && known.least == "" {
		return
	}
	if own == nil {
		own = decode(known.least)
		p.propose(Change{Name: "set " + p.path, ForKubernetes: known.least == resources, madeUp: known.least != "{}", rank: likely}, own)
		p.newParents += perNewParent
	}
	if p.optional && len(validation(p.schema).Required) == 0 && known.least != "{}" {
		p.propose(Change{Name: p.emptying(), Guess: true, Degenerate: true, rank: unlikely}, map[string]any{})
	}
	for _, what := range slices.Sorted(maps.Keys(known.edits)) {
		if edited := merged(own, decode(known.edits[what])); p.value != nil || known.edits[what] != known.least {
			p.propose(Change{Name: what + " " + p.path, Guess: known.least == resources, Ordinary: true, rank: likely}, edited)
		}
	}
	p.resize(own)
	if fields, _ := own.(map[string]any); known.inner != "" {
		p.property(known.inner, fields).vary()
	}
}

// resize doubles and halves the storage that the sample's claim asks for.
func (p place) resize(claim any) {
	fields, _ := claim.(map[string]any)
	text, _, _ := unstructured.NestedString(fields, "resources", "requests", "storage")
	size, err := resource.ParseQuantity(text)
	if err != nil || p.value == nil {
		return
	}
	withSize := func(bytes int64) any {
		return merged(claim, decode(fmt.Sprintf(`{"resources":{"requests":{"storage":%q}}}`, resource.NewQuantity(bytes, size.Format))))
	}
	p.propose(Change{Name: "grow the storage in " + p.path, Ordinary: true, Grows: true, rank: likeliest}, withSize(2*size.Value()))
	p.propose(Change{Name: "shrink the storage in " + p.path, rank: usual}, withSize(size.Value()/2))
}

// merged returns value with a patch. A list item with a name or a key is added, and any other is merged into the first.
func merged(value, patch any) any {
	switch patch := patch.(type) {
	case map[string]any:
		fields := map[string]any{}
		own, _ := value.(map[string]any)
		maps.Copy(fields, own)
		for key, part := range patch {
			fields[key] = merged(own[key], part)
		}
		return fields
	case []any:
		own, _ := value.([]any)
		if item, _ := patch[0].(map[string]any); len(own) == 0 || item["name"] != nil || item["key"] != nil {
			return slices.Concat(own, patch)
		}
		return append([]any{merged(own[0], patch[0])}, own[1:]...)
	}
	return patch
}

func decode(text string) (value any) {
	if text != "" {
		utilruntime.Must(json.Unmarshal([]byte(text), &value))
	}
	return value
}
