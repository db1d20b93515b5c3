package audit

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/api/vary"
	"github.com/steadyenv/steadyenv/internal/search"
)

// variant is a change of the sample that the server accepts.
type variant struct {
	vary.Change
	object *unstructured.Unstructured
}

// specCases is the check that the operator can handle every valid spec. Each case goes on to [subject.tryRoutes].
func (s *subject) specCases(ctx context.Context, lab *search.Lab) (cases []search.Case, err error) {
	var schema *apiextensionsv1.JSONSchemaProps
	for _, v := range s.versions() {
		if v.Name == s.GroupVersionKind().Version && v.Schema != nil {
			schema = v.Schema.OpenAPIV3Schema
		}
	}
	all, err := vary.Of(s.Object.Object, schema)
	if err != nil {
		return nil, err
	}
	if s.replay == "" {
		s.coverage.addFields(s.GetKind(), all.Fields)
	}
	var variants []variant
	var longest *unstructured.Unstructured
	r, err := s.play(ctx, lab, s.Unstructured, s.step("ask which changes are valid", func(ctx context.Context, t *search.Trial) error {
		variants, longest = s.validVariants(ctx, t.Client, all.Changes), s.withLongestName(ctx, t.Client)
		return context.Cause(ctx)
	}))
	if err != nil || r.Last() == s.createStep() {
		return nil, err
	}
	for _, v := range variants {
		direct := map[*subject]*creation{}
		cases = append(cases, s.newCase("specs", v.Name, fmt.Sprintf("%s is created with one change: %s", s.title(), v.Name),
			func(s *subject, ctx context.Context, lab *search.Lab) (search.Outcome, error) {
				if direct[s] == nil {
					created, err := s.tryCreation(ctx, lab, v)
					if err != nil {
						return search.Outcome{}, err
					}
					direct[s] = created
				}
				return direct[s].goOn(ctx, lab)
			}))
	}
	if longest != nil && s.isFirst(s.GetKind(), "longest name") {
		tells := fmt.Sprintf("A %s is created with a name of %d characters", s.GetKind(), len(longest.GetName()))
		cases = slices.Insert(cases, min(len(cases), 10), s.newCase("specs", "use the longest name", tells,
			func(s *subject, ctx context.Context, lab *search.Lab) (search.Outcome, error) {
				return s.tryName(ctx, lab, longest)
			}))
	}
	return cases, nil
}

// accepts asks by a dry run. A webhook that panics has not refused, and its case will show that.
func accepts(ctx context.Context, cl client.Client, object *unstructured.Unstructured) bool {
	err := cl.Create(ctx, object.DeepCopy(), client.DryRunAll)
	return err == nil || apierrors.IsAlreadyExists(err) || isPanic(err)
}

// validVariants also chooses the subject's edits.
func (s *subject) validVariants(ctx context.Context, cl client.Client, changes []vary.Change) (variants []variant) {
	const enoughEdits = 3
	for _, c := range changes {
		name := s.Name + ": " + c.Name
		wanted := s.replay == "" || s.replay == name
		makesEdit := len(s.edits) < enoughEdits && !c.Unfollowed && !strings.HasPrefix(c.Field, "metadata") && hasAnyPrefix(c.Name, "raise ", "change ", "add to ", "add a ")
		wanted = wanted && !s.proposed.Has(s.GetKind()+c.Name)
		if wanted && len(variants) >= s.limit && !s.isAccepted(name) {
			s.proposed.Insert(s.GetKind() + c.Name)
			s.coverage.leaveOut(name)
			wanted = false
		}
		for i := 0; (wanted || makesEdit) && i < len(c.Candidates); i++ {
			v := variant{c, (&unstructured.Unstructured{Object: c.Candidates[i]}).DeepCopy()}
			if !accepts(ctx, cl, v.object) {
				continue
			}
			if wanted {
				s.proposed.Insert(s.GetKind() + c.Name)
				variants = append(variants, v)
			}
			if makesEdit && update(ctx, cl, s.Unstructured, replacing(s.Unstructured, v.object), client.DryRunAll) == nil {
				s.edits = append(s.edits, v)
			}
			break
		}
	}
	return variants
}

func hasAnyPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

// withLongestName stops at the length of a label's value, which hardly any operator could exceed.
func (s *subject) withLongestName(ctx context.Context, cl client.Client) *unstructured.Unstructured {
	object := s.DeepCopy()
	for more := validation.LabelValueMaxLength - len(s.GetName()); more > 0; more-- {
		object.SetName(s.GetName() + strings.Repeat("x", more))
		if accepts(ctx, cl, object) {
			return object
		}
	}
	return nil
}

func (s *subject) tryName(ctx context.Context, lab *search.Lab, object *unstructured.Unstructured) (search.Outcome, error) {
	r, err := s.play(ctx, lab, object)
	if err != nil {
		return search.Outcome{}, err
	}
	renamed := *s
	renamed.key.Name = object.GetName()
	outcome, _ := renamed.judgeSpec(lab, r, s.createStep(), variant{}, s.first)
	return outcome, nil
}

// creation is what has come of creating a variant. A case's replays share it, since its baseline gathers runs.
type creation struct {
	outcome search.Outcome
	// next is the check that follows, or nil.
	next func(context.Context, *search.Lab) (search.Outcome, error)
}

func (c *creation) goOn(ctx context.Context, lab *search.Lab) (search.Outcome, error) {
	if c.next == nil {
		return together(c.outcome, search.Outcome{}), nil
	}
	more, err := c.next(ctx, lab)
	return together(c.outcome, more), err
}

func (s *subject) tryCreation(ctx context.Context, lab *search.Lab, v variant) (*creation, error) {
	resyncs := 1
	if v.Unordered {
		resyncs = fewResyncs
	}
	direct := &search.Baseline{Name: "when created so", Script: s.hasty(s.script(v.object, s.step("resync", s.resync(resyncs))))}
	runs, err := lab.Learn(ctx, direct, 1)
	if err != nil {
		return nil, err
	}
	r := runs[0]
	s.coverage.noteRequests(r)
	outcome, works := s.judgeSpec(lab, r, s.createStep(), v, s.first)
	c := &creation{outcome: outcome}
	if outcome.Skipped || !r.IsSound() {
		return c, nil
	}
	if !works {
		c.next = func(ctx context.Context, lab *search.Lab) (search.Outcome, error) { return s.tryRecovery(ctx, lab, v) }
		return c, nil
	}
	// The server warns of each request in a deprecated version.
	c.outcome = found(r, s.lostInConversion(logr.NewContext(ctx, logr.Discard()), lab.Cluster().Client(), v.object), gravestUnrest(lab, r, r.Last()))
	hasEffect := slices.ContainsFunc(lab.Compare(s.plain, r, search.Comparison{}), func(d search.Difference) bool {
		return d.Object.Resource != s.key.Resource || d.Object.Name != s.key.Name || strings.HasPrefix(d.Field.Path, "status")
	})
	s.coverage.reach(s.GetKind(), v.Field, hasEffect)
	if hasEffect || s.reportsGeneration() {
		c.next = func(ctx context.Context, lab *search.Lab) (search.Outcome, error) {
			return s.tryRoutes(ctx, lab, v, direct, r)
		}
	}
	return c, nil
}

// together returns the differences of both outcomes, told by the run that has more to say, or else by the second.
func together(first, second search.Outcome) search.Outcome {
	if weight(first, second) > weight(second, first) || len(second.Differences) == 0 {
		first, second = second, first
	}
	second.Differences = slices.Clone(second.Differences)
	for _, d := range first.Differences {
		if first.Story != "" {
			d.Text = first.Story + ". Then " + cmp.Or(d.Text, d.Key)
		}
		second.Differences = append(second.Differences, d)
	}
	return second
}

// weight is highest for an outcome with a finding that the other lacks.
func weight(outcome, other search.Outcome) (weight int) {
	for _, d := range outcome.Differences {
		switch {
		case !isFinding(d):
		case slices.ContainsFunc(other.Differences, func(e search.Difference) bool { return e.Key == d.Key }):
			weight = max(weight, 1)
		default:
			return 2
		}
	}
	return weight
}

// hasty spares a script the wait for errors that heal with time, where a failing reconcile is only a note.
func (s *subject) hasty(script search.Script) search.Script {
	for i := s.createStep() - 1; i < len(script.Steps); i++ {
		script.Steps[i].Wait = s.finishSoon
	}
	return script
}

// judgeSpec says whether the operator has handled the spec that it got in a step.
func (s *subject) judgeSpec(lab *search.Lab, r *search.Recording, step int, v variant, usual *search.Recording) (_ search.Outcome, works bool) {
	outcome, ended := unfinished(r)
	if !ended {
		t := s.troubleIn(lab, r, step)
		if t == nil {
			return found(r), true
		}
		d := s.blame(t)
		switch objection := s.objection(r, step, s.key, usual); {
		case objection != "":
			d = unlessStated(d, objection)
		case !t.refused || v.Guess:
			d = note(d, "the operator cannot use some values that the server accepts, and says so in no status or event")
		}
		outcome = found(r, d)
	}
	if s.missing.any() && len(outcome.Differences) > 0 {
		// A webhook might have filled in or refused that.
		return search.Outcome{Run: r, Skipped: true}, false
	}
	if !outcome.Skipped && v.Field != "" {
		s.coverage.reach(s.GetKind(), v.Field, true)
	}
	return outcome, false
}
