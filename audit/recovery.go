package audit

import (
	"context"
	"fmt"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/steadyenv/steadyenv/internal/search"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/kubelet"
)

// tryRecovery is the check that the earlier state returns when a spec that the operator cannot use is taken back.
func (s *subject) tryRecovery(ctx context.Context, lab *search.Lab, v variant) (search.Outcome, error) {
	script := s.hasty(s.script(s.Unstructured, s.step(v.Name, change(s.Unstructured, v.object))))
	script.Steps = append(script.Steps, s.step("change it back", change(v.object, s.Unstructured)))
	r, err := lab.Play(ctx, script)
	if err != nil {
		return search.Outcome{}, err
	}
	outcome := s.judgeRecovery(lab, r, v)
	outcome.Story = fmt.Sprintf("A change to %s that the operator cannot carry out is taken back: %s", s.title(), v.Name)
	return outcome, nil
}

// recoveryCases has a change that never becomes ready, which takes nodes.
func (s *subject) recoveryCases(context.Context, *search.Lab) (cases []search.Case, _ error) {
	if !s.hasNodes || !hasWorkloads(s.first) || hasUnreadyPods(s.first) {
		return nil, nil
	}
	for _, v := range s.edits {
		tells := fmt.Sprintf("A change to %s whose pods never start is taken back: %s", s.title(), v.Name)
		cases = append(cases, s.newCase("recovery", "hold new pods, "+v.Name+", and change it back", tells, func(s *subject, ctx context.Context, lab *search.Lab) (search.Outcome, error) {
			var release func(context.Context) error
			hold := s.step("hold new pods, and "+v.Name, func(ctx context.Context, t *search.Trial) (err error) {
				if release, err = t.Cluster.Kubelet().AddRule(ctx, kubelet.HoldStart{}); err != nil {
					return err
				}
				return change(s.Unstructured, v.object)(ctx, t)
			})
			// Only the pods of the change stay broken. Those that replace them may start.
			back := s.step("change it back", func(ctx context.Context, t *search.Trial) error {
				r, err := t.SoFar(ctx)
				if err != nil {
					return err
				}
				for _, pod := range unreadyPods(r) {
					if _, err := t.Cluster.Kubelet().AddRule(ctx, kubelet.HoldStart{Match: kubelet.Match{Namespace: pod.Namespace, Name: pod.Name}}); err != nil {
						return err
					}
				}
				if err := release(ctx); err != nil {
					return err
				}
				return change(v.object, s.Unstructured)(ctx, t)
			})
			r, err := s.play(ctx, lab, s.Unstructured, hold, back)
			if err != nil {
				return search.Outcome{}, err
			}
			outcome := s.judgeRecovery(lab, r, v)
			// While a pod is held, the count of pods and the partition of a rollout are not the operator's last word.
			outcome.Differences = slices.DeleteFunc(outcome.Differences, func(d search.Difference) bool {
				return len(r.Failures) == 0 && hasUnreadyPods(r) && !followsSpec.MatchString(d.Field.Path)
			})
			return outcome, nil
		}))
	}
	return cases, nil
}

var followsSpec = regexp.MustCompile(`^(spec\.template|data)\b`)

func (s *subject) judgeRecovery(lab *search.Lab, r *search.Recording, v variant) search.Outcome {
	if outcome, is := unfinished(r); is {
		return outcome
	}
	if latched := s.latched(r); latched != nil {
		return found(r, latched)
	}
	objection := s.objection(r, r.Last(), s.key, s.first)
	if t := s.troubleIn(lab, r, r.Last()); t != nil {
		return found(r, unlessStated(s.blame(t), objection))
	}
	outcome, missed := s.judgeRoute(lab, v, r, route{direct: s.plain, directRun: s.first})
	outcome.Differences = append(outcome.Differences, found(r, missed).Differences...)
	return outcome
}

// latched returns a difference if the sample was put into a failed phase by the last step but one, and the last has not taken it out.
func (s *subject) latched(r *search.Recording) *search.Difference {
	for _, field := range []string{"phase", "state"} {
		phaseAfter := func(r *search.Recording, step int) (phase string) {
			if object := stored(r, step, s.key); object != nil {
				phase, _, _ = unstructured.NestedString(object.Object, "status", field)
			}
			return phase
		}
		phase, usual := phaseAfter(r, r.Last()), phaseAfter(s.first, s.createStep())
		if !r.Skipped && phase != usual && phase == phaseAfter(r, r.Last()-1) && refusalWords.MatchString(phase) {
			return &search.Difference{
				Key: s.key.Resource + " do not recover from a refused change", Grade: search.Stuck, Mask: compare.Mask{Resource: s.key.Resource, Field: "status." + field},
				Text: fmt.Sprintf("status.%s stays %q, and does not return to %q", field, phase, usual),
			}
		}
	}
	return nil
}
