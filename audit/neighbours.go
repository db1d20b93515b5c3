package audit

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/api/samples"
	"github.com/steadyenv/steadyenv/internal/search"
)

// neighbourCases is the check that two of a kind can live side by side.
func (s *subject) neighbourCases(context.Context, *search.Lab) (cases []search.Case, _ error) {
	step := s.createStep()
	children := s.children(s.first, step)
	// A copy rightly collides where the sample names its children itself, or works on something that it has not made.
	named := slices.ContainsFunc(children, func(key history.Object) bool { return samples.Mentions(withoutMetadata(s.Unstructured), key.Name) })
	borrowed := slices.ContainsFunc(operatorChanges(s.first, step), func(r *history.Record) bool {
		return r.Change.Object != s.key && stored(s.first, step-1, r.Change.Object) != nil && s.first.State(step).Objects[r.Change.Object].Creator == history.Test
	})
	singleton := s.GetNamespace() == "" && !slices.ContainsFunc(children, func(key history.Object) bool { return strings.Contains(key.Name, s.GetName()) })
	if len(children) == 0 || borrowed || singleton || !s.isFirst(s.GetKind(), "neighbours") {
		return nil, nil
	}
	moved := func(o samples.Object, namespace, name string) samples.Object {
		o.Unstructured = o.DeepCopy()
		o.SetNamespace(namespace)
		o.SetName(name)
		return o
	}
	if !named {
		cases = append(cases, s.neighbourCase("under another name", []samples.Object{moved(s.Object, s.GetNamespace(), "neighbour")}))
	}
	if s.GetNamespace() != "" && !(named && slices.ContainsFunc(children, func(key history.Object) bool { return key.Namespace != s.GetNamespace() })) {
		var copies []samples.Object
		for _, o := range append(slices.Clone(s.Needs), s.Object) {
			if o.GetNamespace() == s.GetNamespace() {
				copies = append(copies, moved(o, "neighbour", o.GetName()))
			}
		}
		cases = append(cases, s.neighbourCase("in another namespace", copies))
	}
	return cases, nil
}

// neighbourCase creates the objects, of which the last is the sample's copy, and deletes that again.
func (s *subject) neighbourCase(where string, objects []samples.Object) search.Case {
	second := objects[len(objects)-1]
	key := history.Object{Resource: s.key.Resource, Namespace: second.GetNamespace(), Name: second.GetName()}
	tells := fmt.Sprintf("A copy of %s is created %s, and deleted", s.title(), where)
	return s.newCase("deletion", "add a copy "+where, tells, func(s *subject, ctx context.Context, lab *search.Lab) (search.Outcome, error) {
		r, err := s.play(ctx, lab, s.Unstructured, s.step("create a copy "+where, createAll(objects)), s.step("delete the copy", remove(second.Unstructured)))
		if err != nil {
			return search.Outcome{}, err
		}
		if outcome, is := unfinished(r); is {
			return outcome, nil
		}
		added := s.createStep() + 1
		harm := &search.Difference{Key: "two of " + s.key.Resource + " collide " + where, Grade: search.Wrong}
		if t := s.troubleIn(lab, r, added); t != nil && !strings.Contains(t.message, "already allocated") {
			t.Key = harm.Key
			return found(r, unlessStated(s.blame(t), s.objection(r, added, key, s.first))), nil
		}
		children, tale := s.children(r, s.createStep()), r.Story()
		for _, change := range operatorChanges(r, added) {
			key := change.Change.Object
			if !slices.Contains(children, key) || s.restless.Has(key) {
				continue
			}
			before, after := stored(r, s.createStep(), key), stored(r, r.Last(), key)
			// What they share may change while both are there, but must be as before in the end.
			fields := tale.Fields(change)
			if after != nil && !s.isMadeFor(before) {
				fields = objdiff.Changes(before.Object, after.Object)
			}
			if after == nil || after.GetUID() != before.GetUID() || slices.ContainsFunc(fields, isSubstantial) {
				harm.Text = "that harms the first one: " + tale.Cause(change)
				return search.Outcome{Run: r, Focus: change.Seq, Differences: []search.Difference{*harm}}, nil
			}
		}
		return found(r), nil
	})
}

func isSubstantial(f objdiff.Field) bool {
	return !objdiff.Within(f.Path, "status") && !objdiff.Within(f.Path, "metadata")
}
