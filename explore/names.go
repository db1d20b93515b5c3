package explore

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The server cuts a prefix to this length, and adds this many characters.
const longestPrefix, suffixLength = 58, 5

var (
	uidPattern  = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	timePattern = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)`)
)

// names knows the names that the server has generated in one run.
type names struct {
	mu       sync.Mutex
	prefixes map[string]string // by name
	replacer *strings.Replacer // nil when it is out of date
}

func generatedName(prefix string) string { return prefix[:min(len(prefix), longestPrefix)] + "*" }

// isGenerated is false for such as a StatefulSet's pod, which has a prefix and yet a fixed name.
func isGenerated(object metav1.Object) bool {
	prefix := strings.TrimSuffix(generatedName(object.GetGenerateName()), "*")
	return prefix != "" && strings.HasPrefix(object.GetName(), prefix) && len(object.GetName()) == len(prefix)+suffixLength
}

func (n *names) learn(object metav1.Object) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !isGenerated(object) || n.prefixes[object.GetName()] != "" {
		return
	}
	if n.prefixes == nil {
		n.prefixes = map[string]string{}
	}
	n.prefixes[object.GetName()], n.replacer = generatedName(object.GetGenerateName()), nil
}

// withPrefixes replaces each generated name in a text by its prefix.
func (n *names) withPrefixes(text string) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.replacer == nil {
		var pairs []string
		// Shortest first, since one prefix may have another generated name in it.
		for _, name := range slices.SortedFunc(maps.Keys(n.prefixes), func(a, b string) int { return len(a) - len(b) }) {
			pairs = slices.Insert(pairs, 0, name, strings.NewReplacer(pairs...).Replace(n.prefixes[name]))
		}
		n.replacer = strings.NewReplacer(pairs...)
	}
	return n.replacer.Replace(text)
}

// plain returns a name as it is in every run.
func (n *names) plain(name string) string {
	return uidPattern.ReplaceAllString(n.withPrefixes(name), "<uid>")
}

// objectID is equal for the objects of different runs that stand for each other.
type objectID struct {
	resource        schema.GroupResource
	namespace, name string
	owner           string // set for a generated name
}

func (n *names) identify(resource schema.GroupResource, object metav1.Object) objectID {
	id := objectID{resource: resource, namespace: n.plain(object.GetNamespace()), name: n.plain(object.GetName())}
	if owners := object.GetOwnerReferences(); isGenerated(object) && len(owners) > 0 {
		owner := cmp.Or(metav1.GetControllerOf(object), &owners[0])
		id.owner = owner.Kind + " " + n.plain(owner.Name)
	}
	return id
}

func (id objectID) String() string {
	text := id.resource.String() + " " + path.Join(id.namespace, id.name)
	if id.owner != "" {
		text += " of " + id.owner
	}
	return text
}
