package samples

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
)

// Sample is an object that the operator works on, with those that must be there before it.
type Sample struct {
	// Name is the kind and name, and also the file where several samples share those.
	Name string
	Object
	// Needs has the objects in the order in which they are to be created.
	Needs []Object
	// Others has one sample of each further custom kind, which it may need without saying so.
	Others []Object
}

// Group makes a sample of each custom object. If there is none, it makes one of each object that no other refers to.
// Its cost is linear in the objects and the links between them, and it refuses more than [MaxLinks] of those.
func Group(ctx context.Context, all []Object, isCustom func(Object) bool) (samples []Sample, err error) {
	g, err := newGraph(ctx, all)
	if err != nil {
		return nil, err
	}
	subjects := g.markSubjects(isCustom)
	uses := map[string]int{}
	for _, n := range subjects {
		uses[n.id.Kind+" "+n.id.name]++
	}
	for _, n := range subjects {
		s := Sample{Name: n.id.Kind + " " + n.id.name, Object: n.Object}
		if uses[s.Name] > 1 && n.File != "" {
			s.Name += " in " + filepath.Base(n.File)
		}
		uses[s.Name+"#"]++
		if uses[s.Name+"#"] > 1 {
			s.Name += fmt.Sprintf(" #%d", uses[s.Name+"#"])
		}
		taken := map[identity]bool{n.id: true}
		s.Needs = g.gather(nil, g.companions(n), taken)
		s.Others = g.gather(nil, g.otherKinds(n), taken)
		if err := g.check(ctx); err != nil {
			return nil, err
		}
		samples = append(samples, s)
	}
	return samples, nil
}

// markSubjects returns the objects of which samples are made, with those that a kustomization leaves out last.
func (g *graph) markSubjects(isCustom func(Object) bool) []*node {
	subjects := slices.DeleteFunc(slices.Clone(g.nodes), func(n *node) bool { return !isCustom(n.Object) })
	if len(subjects) == 0 {
		subjects = slices.DeleteFunc(slices.Clone(g.nodes), func(n *node) bool { return n.id.Kind == "Namespace" || n.isReferredTo })
	}
	slices.SortStableFunc(subjects, func(a, b *node) int { return compareBools(a.Unlisted, b.Unlisted) })
	hasSubject := map[string]bool{}
	for _, n := range subjects {
		if g.subjectsByKind[n.id.Kind] == nil {
			g.kinds = append(g.kinds, n.id.Kind)
		}
		n.isSubject, hasSubject[n.File], g.subjectsByKind[n.id.Kind] = true, true, append(g.subjectsByKind[n.id.Kind], n)
	}
	for _, n := range g.nodes {
		if !n.Unlisted && !hasSubject[n.File] {
			g.common = append(g.common, n)
		}
	}
	return subjects
}

// companions returns what a subject refers to, the other kinds in its file, and the files that have no subject.
func (g *graph) companions(subject *node) []*node {
	found := slices.Concat(subject.refs, g.common)
	for kind, mates := range g.byFile[subject.File] {
		for i := 0; i < len(mates) && (kind != subject.id.Kind || !mates[i].isSubject); i++ {
			if g.links++; !mates[i].isSubject || !mates[i].refersTo[subject] {
				found = append(found, mates[i])
			}
		}
	}
	return nearestFirst(subject, found)
}

// otherKinds returns the first subject of each further kind that does not depend on this one.
func (g *graph) otherKinds(subject *node) (found []*node) {
	for _, kind := range g.kinds {
		i := slices.IndexFunc(g.subjectsByKind[kind], func(n *node) bool { return kind == subject.id.Kind || !n.refersTo[subject] })
		if i >= 0 && kind != subject.id.Kind {
			found = append(found, g.subjectsByKind[kind][i])
		}
	}
	return found
}

// gather appends the nodes, each after those that it refers to. Of alternatives with one name, it takes the first.
func (g *graph) gather(objects []Object, nodes []*node, taken map[identity]bool) []Object {
	g.links += len(nodes)
	for _, n := range nodes {
		if !taken[n.id] {
			taken[n.id] = true
			objects = append(g.gather(objects, n.refs, taken), n.Object)
		}
	}
	return objects
}

// nearestFirst sorts the nodes as they were read, but for those in the file of to, which come first.
func nearestFirst(to *node, nodes []*node) []*node {
	slices.SortFunc(nodes, func(a, b *node) int {
		return cmp.Or(compareBools(a.File != to.File, b.File != to.File), a.index-b.index)
	})
	return nodes
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}
