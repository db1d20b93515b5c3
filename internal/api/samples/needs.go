package samples

import (
	"maps"
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
)

// gatherer collects what one sample needs. Of alternatives with one name, it takes the first that it is given.
type gatherer struct {
	all, subjects []Object
	taken         map[identity]bool
	needs         []Object
}

// addCompanions adds what a subject refers to, the other kinds in its file, and the files that have no subject.
func (g *gatherer) addCompanions(subject Object) {
	for _, o := range g.nearestFirst(subject) {
		alone := !o.Unlisted && !slices.ContainsFunc(g.subjects, func(s Object) bool { return s.File == o.File })
		dependent := g.isSubject(o) && (o.GetKind() == subject.GetKind() || o.refersTo(subject))
		if subject.refersTo(o) || (o.File == subject.File || alone) && !dependent {
			g.add(o)
		}
	}
}

// add puts an object after those that it refers to.
func (g *gatherer) add(o Object) {
	if g.taken[o.identity()] {
		return
	}
	g.taken[o.identity()] = true
	for _, other := range g.nearestFirst(o) {
		if o.refersTo(other) {
			g.add(other)
		}
	}
	g.needs = append(g.needs, o)
}

func (g *gatherer) isSubject(o Object) bool { return slices.Contains(g.subjects, o) }

func (g *gatherer) nearestFirst(to Object) []Object {
	return slices.SortedStableFunc(slices.Values(g.all), func(a, b Object) int { return compareBools(a.File != to.File, b.File != to.File) })
}

// refersTo reports whether o is in the other, names it, or selects it by its labels.
func (o Object) refersTo(other Object) bool {
	switch {
	case other.GetKind() == "Namespace" && other.GetName() == o.GetNamespace():
		return true
	case o.identity() == other.identity():
		return false
	}
	body := maps.Clone(o.Object)
	delete(body, "metadata")
	return Mentions(body, other.GetName()) || Mentions(o.GetAnnotations(), other.GetName()) || o.GetKind() != other.GetKind() && selects(body, other.GetLabels())
}

// Mentions reports whether a decoded value has a string that is the name, with or without a namespace.
func Mentions(value any, name string) bool {
	return contains(value, func(_ string, part any) bool {
		text, _ := part.(string)
		return text != "" && path.Base(text) == name
	})
}

func selects(value any, set labels.Set) bool {
	return contains(value, func(key string, part any) bool {
		wanted, _ := part.(map[string]any)
		for label, value := range wanted {
			if value != set[label] {
				return false
			}
		}
		return key == "matchLabels" && len(wanted) > 0
	})
}

// contains reports whether a value has a part, at any depth, that matches. A list's items have no key.
func contains(value any, matches func(key string, part any) bool) bool {
	switch value := value.(type) {
	case map[string]string:
		for key, part := range value {
			if matches(key, part) {
				return true
			}
		}
	case map[string]any:
		for key, part := range value {
			if matches(key, part) || contains(part, matches) {
				return true
			}
		}
	case []any:
		return slices.ContainsFunc(value, func(item any) bool { return matches("", item) || contains(item, matches) })
	}
	return false
}
