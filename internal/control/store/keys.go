package store

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
)

// Key is where the API server stores an object, without the cluster's prefix:
// "configmaps/default/a" or "example.com/widgets/default/a".
type Key string

var irregular = map[string]Key{
	"nodes": "minions/", "services": "services/specs/", "endpoints": "services/endpoints/",
	"replicationcontrollers": "controllers/", "ingresses": "ingress/",
}

// IsBuiltIn reports whether the API server itself serves a group.
func IsBuiltIn(group string) bool {
	return facts.Scheme().IsGroupRegistered(group) || group == crdGroup || group == apiServiceGroup
}

const crdGroup, apiServiceGroup = "apiextensions.k8s.io", "apiregistration.k8s.io"

// Dir returns what the keys of a built-in or custom resource begin with.
func Dir(resource schema.GroupResource) Key {
	if !facts.Scheme().IsGroupRegistered(resource.Group) {
		return Key(resource.Group + "/" + resource.Resource + "/")
	}
	if dir, ok := irregular[resource.Resource]; ok {
		return dir
	}
	return Key(resource.Resource + "/")
}

// KeyOf returns an object's key. The namespace is empty for a cluster-scoped one.
func KeyOf(resource schema.GroupResource, namespace, name string) Key {
	if namespace != "" {
		name = namespace + "/" + name
	}
	return Dir(resource) + Key(name)
}

// The directories that several packages need.
const (
	CRDs        Key = crdGroup + "/customresourcedefinitions/"
	APIServices Key = apiServiceGroup + "/apiservices/"
	Namespaces  Key = "namespaces/"
	Leases      Key = "leases/"
)

// KubernetesService is the key of the Service that leads to the API server.
const KubernetesService Key = "services/specs/default/kubernetes"

// serverLease matches the name that an API server gives its identity's lease.
var serverLease = regexp.MustCompile(`^leases/kube-system/apiserver-[a-z2-7]{26}$`)

// IsTheServers reports whether a running API server records its own address or credentials in the key.
func (k Key) IsTheServers() bool {
	return k.In("masterleases/", "peerserverleases/") || k == "configmaps/kube-system/extension-apiserver-authentication" || k.In(Leases) && serverLease.MatchString(string(k))
}

// In reports whether the key begins with one of the prefixes.
func (k Key) In(prefixes ...Key) bool {
	return slices.ContainsFunc(prefixes, func(prefix Key) bool { return strings.HasPrefix(string(k), string(prefix)) })
}

// Below returns the rest of a key that begins with dir.
func (k Key) Below(dir Key) (rest string, ok bool) { return strings.CutPrefix(string(k), string(dir)) }

// Dir returns the directory of the key's resource, as [Dir] does.
func (k Key) Dir() Key {
	first, rest, _ := strings.Cut(string(k), "/")
	if second, _, _ := strings.Cut(rest, "/"); first == "services" || strings.Contains(first, ".") {
		return Key(first + "/" + second + "/")
	}
	return Key(first + "/")
}

// builtInResources has the resource that is stored in each built-in directory. Where two groups share a directory, as for events, it has
// the core group or else the newer one.
var builtInResources = sync.OnceValue(func() map[Key]string {
	resources := map[Key]string{}
	for kind, t := range facts.Scheme().AllKnownTypes() {
		plural, _ := meta.UnsafeGuessKindToResource(kind)
		dir := Dir(plural.GroupResource())
		if _, isObject := t.FieldByName("ObjectMeta"); isObject && kind.Group != "extensions" && (resources[dir] == "" || kind.Group == "") {
			resources[dir] = plural.GroupResource().String()
		}
	}
	return resources
})

// Object is the reverse of [KeyOf].
func (k Key) Object() (o history.Object) {
	dir := k.Dir()
	o.Resource = builtInResources()[dir]
	if o.Resource == "" {
		group, plural := path.Split(strings.TrimSuffix(string(dir), "/"))
		o.Resource = schema.GroupResource{Group: strings.TrimSuffix(group, "/"), Resource: plural}.String()
	}
	rest, _ := k.Below(dir)
	namespace, name := path.Split(rest)
	o.Namespace, o.Name = strings.TrimSuffix(namespace, "/"), name
	return o
}
