package audit

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/explore"
	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/samples"
	"github.com/steadyenv/steadyenv/internal/report/story"
	"github.com/steadyenv/steadyenv/internal/search"
	"github.com/steadyenv/steadyenv/internal/search/compare"
)

// subject is a sample, with what has been learnt of it. It does not change once its cases have been proposed.
type subject struct {
	*auditor
	samples.Sample
	key history.Object
	// crd is nil for a built-in kind.
	crd *crdstate.CRD

	// plain creates the sample and does nothing else, and first is a run of that.
	plain *search.Baseline
	first *search.Recording
	// surveyed is set once that is done, and healsWithTime if its reconciles have failed for a while and then succeeded.
	surveyed, healsWithTime bool
	// waiting is set if the plain sample's reconciles keep failing for want of ready pods.
	waiting bool
	// unready is set if the sample never calls itself ready.
	unready bool
	// restless has the objects that the operator changes with no cause.
	restless sets.Set[history.Object]
	missing  missingWebhooks
	// edits are the changes that the server accepts as updates, and that the operator is expected to follow.
	edits []variant

	// pretend is set in a copy whose steps mark all workloads as ready.
	pretend bool
}

// try plays a case's scripts and judges them.
type try func(*subject, context.Context, *search.Lab) (search.Outcome, error)

// newCase names a case after its sample. tells is what it does, as a sentence without its full stop.
func (s *subject) newCase(kind, name, tells string, do try) search.Case {
	do = unlessNodesAreMissing(do)
	return search.Case{Name: s.Name + ": " + name, Kind: kind, Family: "audit", Try: func(ctx context.Context, lab *search.Lab) (search.Outcome, error) {
		outcome, err := do(s, ctx, lab)
		if kind != restKind && s.loopsAsAtRest(outcome.Run) {
			return search.Outcome{Run: outcome.Run, Skipped: true}, err
		}
		outcome.Story = cmp.Or(outcome.Story, tells)
		outcome.Differences = slices.DeleteFunc(outcome.Differences, s.isIgnored)
		return outcome, err
	}}
}

// isIgnored applies the masks to what was not found by comparing states.
func (s *subject) isIgnored(d search.Difference) bool {
	return d.Mask.Resource != "" && slices.ContainsFunc(s.cfg.Ignore, func(m explore.Mask) bool { return compare.Mask(m).Covers(d.Mask) })
}

// play creates an object in the sample's place, and then does further steps.
func (s *subject) play(ctx context.Context, lab *search.Lab, object *unstructured.Unstructured, steps ...search.Step) (*search.Recording, error) {
	r, err := lab.Play(ctx, s.script(object, steps...))
	if err == nil {
		s.coverage.noteRequests(r)
	}
	return r, err
}

// title is how the sample is named in a sentence.
func (s *subject) title() string { return s.GetKind() + " " + s.GetName() }

// stored returns an object as it was after a step, or nil if it did not exist.
func stored(r *search.Recording, step int, key history.Object) *unstructured.Unstructured {
	if o := r.State(step).Objects[key]; o != nil {
		return o.Now
	}
	return nil
}

// children returns what the operator has made for the sample, as far as it exists after a step.
func (s *subject) children(r *search.Recording, step int) (keys []history.Object) {
	before := r.State(s.createStep() - 1).Objects
	for key, o := range r.State(step).Objects {
		if o.Creator == history.Operator && o.Now != nil && before[key] == nil && !story.IsRoutine(key) && key.Resource != revisions {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, func(a, b history.Object) int { return strings.Compare(a.String(), b.String()) })
	return keys
}

// operatorChanges returns what the operator has stored from a step on, apart from events and leases.
func operatorChanges(r *search.Recording, from int) (changes []*history.Record) {
	if from > r.Last() {
		return nil
	}
	for _, record := range r.After(r.Steps[from].Began) {
		if record.Change == nil || story.IsRoutine(record.Change.Object) {
			continue
		}
		if writer := r.WriterOf(record); writer != nil && r.ByOperator(writer) {
			changes = append(changes, record)
		}
	}
	return changes
}

func isFinding(d search.Difference) bool {
	return d.Grade != search.Harmless && d.Grade != search.Healed
}

// unfinished returns the outcome of a run that has failed or was skipped.
func unfinished(r *search.Recording) (_ search.Outcome, is bool) {
	if p := new(loggedPanic); errors.As(r.Err, &p) {
		return found(r, &search.Difference{Key: "a panic at " + filepath.Base(p.location), Text: r.Story().Hide(p.Error()), Grade: search.Panicked, Certain: true}), true
	}
	return search.Outcome{Run: r, Differences: r.Failures, Skipped: len(r.Failures) == 0}, r.Skipped || len(r.Failures) > 0
}

// found returns the outcome of a run with the differences that are not nil.
func found(r *search.Recording, differences ...*search.Difference) search.Outcome {
	outcome := search.Outcome{Run: r}
	for _, d := range differences {
		if d != nil {
			outcome.Differences = append(outcome.Differences, *d)
		}
	}
	return outcome
}
