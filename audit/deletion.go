package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/search"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/kubelet"
)

// deletionCases is the check that the sample goes when it is deleted, with all that was made for it.
func (s *subject) deletionCases(context.Context, *search.Lab) ([]search.Case, error) {
	deletion := func(name, tells string, script func(*subject) search.Script) search.Case {
		return s.newCase("deletion", name, s.title()+" is deleted"+tells, func(s *subject, ctx context.Context, lab *search.Lab) (search.Outcome, error) {
			return s.tryDeletion(ctx, lab, script(s))
		})
	}
	cases := []search.Case{
		deletion("delete", "", func(s *subject) search.Script { return s.script(s.Unstructured) }),
		s.newCase("deletion", "delete and create again", s.title()+" is deleted, and created again", (*subject).tryAgain),
	}
	var referred []*unstructured.Unstructured
	for _, o := range slices.Backward(s.Needs) {
		if o.GetKind() != "Namespace" {
			referred = append(referred, o.Unstructured)
		}
	}
	if len(referred) > 0 {
		first := func(s *subject) search.Step {
			step := s.step("delete what it needs", remove(referred...))
			step.Wait = s.finishSoon
			return step
		}
		cases = append(cases,
			deletion("delete after what it needs", " after what it needs, as can happen when its namespace is", func(s *subject) search.Script { return s.script(s.Unstructured, first(s)) }),
			deletion("delete while it lacks what it needs", " before what it needs has been created", func(s *subject) search.Script {
				script := s.hasty(s.script(s.Unstructured))
				script.Steps[0] = s.step("create nothing that it needs", createAll(nil))
				return script
			}))
	}
	if s.hasNodes && hasWorkloads(s.first) {
		cases = append(cases, deletion("delete before it is ready", " before its pods have started", func(s *subject) search.Script {
			script := s.hasty(s.script(s.Unstructured))
			var release func(context.Context) error
			create := &script.Steps[s.createStep()-1]
			create.Do = func(ctx context.Context, t *search.Trial) (err error) {
				if release, err = t.Cluster.Kubelet().AddRule(ctx, kubelet.HoldStart{}); err != nil {
					return err
				}
				return s.create(s.Unstructured)(ctx, t)
			}
			// A Job that cleans up may run.
			script.Steps = append(script.Steps, s.step("delete it, and let pods start", func(ctx context.Context, t *search.Trial) error {
				return errors.Join(remove(s.Unstructured)(ctx, t), release(ctx))
			}))
			return script
		}))
	}
	return cases, nil
}

func (s *subject) deleteStep() search.Step {
	step := s.step("delete "+s.title(), func(ctx context.Context, t *search.Trial) error {
		if s.hasNodes {
			// The operator may wait for a Job that cleans up.
			if _, err := t.Cluster.Kubelet().AddRule(ctx, kubelet.Finish{}); err != nil {
				return err
			}
		}
		return remove(s.Unstructured)(ctx, t)
	})
	step.Wait = s.until(s.finish, func(r *search.Recording) bool { return stored(r, r.Last(), s.key) == nil })
	return step
}

func (s *subject) tryDeletion(ctx context.Context, lab *search.Lab, script search.Script) (search.Outcome, error) {
	script.Steps = append(script.Steps, s.deleteStep())
	r, err := lab.Play(ctx, script)
	if err != nil {
		return search.Outcome{}, err
	}
	s.coverage.noteRequests(r)
	if outcome, is := unfinished(r); is {
		return outcome, nil
	}
	return found(r, s.judgeDeletion(lab, r, r.Last())), nil
}

func (s *subject) judgeDeletion(lab *search.Lab, r *search.Recording, step int) *search.Difference {
	if object := stored(r, step, s.key); object != nil {
		finalizers := strings.Join(object.GetFinalizers(), ", ")
		d := search.Difference{Key: fmt.Sprintf("%s never go, for the finalizer %s", s.key.Resource, finalizers), Grade: search.Stuck}
		d.Text = fmt.Sprintf("it never goes: the finalizer %s stays", finalizers)
		t := s.troubleIn(lab, r, step)
		if t == nil {
			return &d
		}
		d.Text += ", and " + t.Text
		t.Difference = d
		return s.blame(t)
	}
	var leak, kept *search.Difference
	for _, key := range s.children(r, step) {
		child := stored(r, step, key)
		d := &search.Difference{
			Key: key.Resource + " are left after the deletion of " + s.key.Resource, Grade: search.Wrong, Mask: compare.Mask{Resource: key.Resource, Name: lab.Plain(r, key.Name)},
			Text: fmt.Sprintf("%s, which the operator has made for it, is left: no owner takes it along, and the operator does not delete it", key),
		}
		switch {
		case child.GetDeletionTimestamp() != nil && !slices.ContainsFunc(child.GetFinalizers(), isForeignFinalizer):
		case child.GetDeletionTimestamp() != nil:
			d.Text = fmt.Sprintf("%s never goes: the finalizer %s stays", key, strings.Join(child.GetFinalizers(), ", "))
			leak = cmp.Or(leak, d)
		case holdsData(key.Resource) || !s.isMadeFor(child) || hasOtherOwner(child, s.GetKind()):
			kept = cmp.Or(kept, note(d, "objects that hold data or may be shared stay after a deletion"))
		default:
			leak = cmp.Or(leak, d)
		}
	}
	return cmp.Or(leak, kept)
}

// isForeignFinalizer reports whether it is not one of Kubernetes' own, whose controllers may not be running.
func isForeignFinalizer(name string) bool {
	domain, _, qualified := strings.Cut(name, "/")
	return qualified && domain != "kubernetes.io" && !strings.HasSuffix(domain, ".kubernetes.io")
}

func hasOtherOwner(child *unstructured.Unstructured, kind string) bool {
	return slices.ContainsFunc(child.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return owner.Kind != kind })
}

// isMadeFor reports whether a child's metadata names the sample. One that does not may be shared.
func (s *subject) isMadeFor(child *unstructured.Unstructured) bool {
	return strings.Contains(fmt.Sprint(child.GetName(), child.GetLabels(), child.GetAnnotations(), child.GetOwnerReferences()), s.GetName())
}

// tryAgain is the check that nothing of a deleted sample, in the cluster or in the operator's memory, affects its successor.
func (s *subject) tryAgain(ctx context.Context, lab *search.Lab) (search.Outcome, error) {
	deletion := s.step("delete "+s.title(), remove(s.Unstructured))
	deletion.Wait = s.deleteStep().Wait
	r, err := s.play(ctx, lab, s.Unstructured, deletion, s.step("create it again", func(ctx context.Context, t *search.Trial) error {
		r, err := t.SoFar(ctx)
		if err != nil {
			return err
		}
		// The controller that would end the deletion of a namespace may not be running.
		if slices.ContainsFunc(s.children(r, r.Last()), func(key history.Object) bool {
			return key.Resource == "namespaces" && stored(r, r.Last(), key).GetDeletionTimestamp() != nil
		}) {
			return search.ErrSkip
		}
		return s.create(s.Unstructured)(ctx, t)
	}))
	if err != nil {
		return search.Outcome{}, err
	}
	if outcome, is := unfinished(r); is {
		return outcome, nil
	}
	if left := s.judgeDeletion(lab, r, r.Last()-1); left != nil && isFinding(*left) {
		return found(r, left), nil
	}
	if t := s.troubleIn(lab, r, r.Last()); t != nil {
		return found(r, s.blame(t)), nil
	}
	wrong, _ := s.compareChildren(lab, r, route{direct: s.plain, directRun: s.first})
	if wrong != nil {
		wrong.Key = "the second of " + s.key.Resource + " with one name differs from the first"
	}
	outcome := found(r, wrong)
	outcome.Beside = s.first
	return outcome, nil
}
