package samples

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// MaxLinks bounds how often the samples refer to or need another object, all counted together.
const MaxLinks = 1_000_000

type identity struct {
	schema.GroupKind
	namespace, name string
}

type node struct {
	Object
	id    identity
	index int
	// refs has the objects that this one is in, names or selects by their labels. refersTo has the same as a set.
	refs                    []*node
	refersTo                map[*node]bool
	isSubject, isReferredTo bool
}

// graph has the objects, with the references between them.
type graph struct {
	nodes []*node
	// byFile has each file's objects by their kind.
	byFile         map[string]map[string][]*node
	subjectsByKind map[string][]*node
	kinds          []string
	// common has the objects in files without a subject, which every sample gets.
	common []*node
	links  int
}

func newGraph(ctx context.Context, all []Object) (*graph, error) {
	g := &graph{byFile: map[string]map[string][]*node{}, subjectsByKind: map[string][]*node{}}
	byName, byLabel := map[string][]*node{}, map[[2]string][]*node{}
	for i, o := range all {
		n := &node{Object: o, id: identity{o.GroupVersionKind().GroupKind(), o.GetNamespace(), o.GetName()}, index: i, refersTo: map[*node]bool{}}
		if g.byFile[n.File] == nil {
			g.byFile[n.File] = map[string][]*node{}
		}
		g.nodes, byName[n.id.name] = append(g.nodes, n), append(byName[n.id.name], n)
		g.byFile[n.File][n.id.Kind] = append(g.byFile[n.File][n.id.Kind], n)
		for key, value := range o.GetLabels() {
			byLabel[[2]string{key, value}] = append(byLabel[[2]string{key, value}], n)
		}
	}
	for _, n := range g.nodes {
		g.link(n, byName[n.id.namespace], func(other *node) bool { return other.id.Kind == "Namespace" })
		body := maps.Clone(n.Object.Object)
		body["metadata"] = n.GetAnnotations()
		Walk(body, func(key string, part any) {
			if text, _ := part.(string); text != "" {
				g.link(n, byName[path.Base(text)], func(other *node) bool { return other.id != n.id })
			}
			if wanted, _ := part.(map[string]any); key == "matchLabels" && len(wanted) > 0 {
				label := slices.Min(slices.Collect(maps.Keys(wanted)))
				labelled := byLabel[[2]string{label, fmt.Sprint(wanted[label])}]
				g.link(n, labelled, func(other *node) bool { return other.id.Kind != n.id.Kind && other.has(wanted) })
			}
		})
		n.refs = nearestFirst(n, slices.Collect(maps.Keys(n.refersTo)))
		if err := g.check(ctx); err != nil {
			return nil, err
		}
	}
	return g, nil
}

func (g *graph) link(from *node, candidates []*node, matches func(*node) bool) {
	for i := 0; i < len(candidates) && g.links <= MaxLinks; i++ {
		if g.links++; matches(candidates[i]) {
			from.refersTo[candidates[i]], candidates[i].isReferredTo = true, true
		}
	}
}

func (g *graph) check(ctx context.Context) error {
	if g.links > MaxLinks {
		return fmt.Errorf("the samples refer to or need other objects more than %d times, which is the limit, so name fewer files", MaxLinks)
	}
	return context.Cause(ctx)
}

func (n *node) has(wanted map[string]any) bool {
	labels := n.GetLabels()
	for key, value := range wanted {
		if value != labels[key] {
			return false
		}
	}
	return true
}

// Mentions reports whether a decoded value has a string or a number that is the name, with or without a namespace.
func Mentions(value any, name string) (found bool) {
	Walk(value, func(_ string, part any) {
		text, _ := part.(string)
		if number, isNumber := part.(int64); isNumber {
			text = strconv.FormatInt(number, 10)
		}
		found = found || text != "" && path.Base(text) == name
	})
	return found
}

// Walk visits the parts of a decoded value, at any depth. A list's items have no key.
func Walk(value any, visit func(key string, part any)) {
	switch value := value.(type) {
	case map[string]string:
		for key, part := range value {
			visit(key, part)
		}
	case map[string]any:
		for key, part := range value {
			visit(key, part)
			Walk(part, visit)
		}
	case []any:
		for _, item := range value {
			visit("", item)
			Walk(item, visit)
		}
	}
}
