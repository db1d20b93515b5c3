package audit

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/search"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/operator"
)

// Go visits a map of two keys in the other order once in eight times, so one reconcile shows little.
const manyResyncs, fewResyncs, restarts = 40, 8, 2

const restKind = "rest"

// restCases is the check that an operator with nothing to do changes nothing.
func (s *subject) restCases(ctx context.Context, lab *search.Lab) ([]search.Case, error) {
	// The other checks must know what changes by itself.
	r, err := s.playRest(ctx, lab)
	if err != nil {
		return nil, err
	}
	s.restless = sets.New[history.Object]()
	for key, d := range unrest(lab, r, s.createStep()+1) {
		if isFinding(d) {
			s.restless.Insert(key)
		}
	}
	var survey atomic.Pointer[search.Recording]
	survey.Store(r)
	tells := s.title() + " is left alone, while the operator reconciles it again and is restarted"
	return []search.Case{s.newCase(restKind, "rest", tells, func(s *subject, ctx context.Context, lab *search.Lab) (_ search.Outcome, err error) {
		r := survey.Swap(nil) // which is the first try
		if r == nil {
			if r, err = s.playRest(ctx, lab); err != nil {
				return search.Outcome{}, err
			}
		}
		if outcome, is := unfinished(r); is {
			return outcome, nil
		}
		if t := s.troubleIn(lab, r, r.Last()); t != nil {
			return found(r, s.blame(t)), nil
		}
		return found(r, gravestUnrest(lab, r, s.createStep()+1)), nil
	})}, nil
}

func (s *subject) playRest(ctx context.Context, lab *search.Lab) (*search.Recording, error) {
	return s.play(ctx, lab, s.Unstructured, s.step("resync", s.resync(manyResyncs)), s.step("a second later, restart the operator", func(ctx context.Context, t *search.Trial) error {
		// Times are stored in whole seconds.
		err := poll.Pause(ctx, time.Until(time.Now().Truncate(time.Second).Add(time.Second)))
		r, failed := t.SoFar(ctx)
		if failed != nil {
			return failed
		}
		n := restarts
		if !s.cfg.isBinary() && !slices.ContainsFunc(r.During(r.Last()-1), func(r *history.Record) bool { return r.Reconcile != nil }) {
			n = fewResyncs // its predicates drop resyncs
		}
		for i := 0; i < n && err == nil; i++ {
			err = t.Restart(ctx)
			if err == nil {
				err = t.Idle(ctx)
			}
		}
		return err
	}))
}

// loopsAsAtRest reports whether a run has ended in a loop of writes to an object that the check of rest already reports.
func (s *subject) loopsAsAtRest(r *search.Recording) bool {
	if r == nil || !errors.Is(r.Err, operator.ErrLoop) {
		return false
	}
	changes := operatorChanges(r, r.Last())
	return len(changes) > 0 && s.restless.Has(changes[len(changes)-1].Change.Object)
}

// resync has the operator see the sample again, as an informer's resync does.
func (s *subject) resync(times int) action {
	return func(ctx context.Context, t *search.Trial) error {
		rc, err := running.Of(t.Cluster)
		if err != nil {
			return err
		}
		storage, err := rc.Storage()
		for i := 0; i < times && err == nil; i++ {
			err = storage.Etcd.Touch(ctx, s.key)
			if err != nil || i == times-1 {
				break
			}
			if s.cfg.isBinary() {
				err = poll.Pause(ctx, 20*time.Millisecond) // to see it idle would take ten times as long
			} else {
				err = t.Idle(ctx)
			}
		}
		return err
	}
}

// gravestUnrest returns one difference, since a change to one object often leads to changes of others.
func gravestUnrest(lab *search.Lab, r *search.Recording, from int) (gravest *search.Difference) {
	for _, d := range unrest(lab, r, from) {
		if isFinding(d) {
			return &d
		}
		gravest = &d
	}
	return gravest
}

// unrest yields what the operator has changed from a step on, in order.
func unrest(lab *search.Lab, r *search.Recording, from int) iter.Seq2[history.Object, search.Difference] {
	return func(yield func(history.Object, search.Difference) bool) {
		tale, times := r.Story(), map[string]int{}
		for _, change := range operatorChanges(r, from) {
			key, fields := change.Change.Object, tale.Fields(change)
			d := search.Difference{
				Key: "it changes " + lab.Plain(r, key.String()) + " with no cause", Grade: search.Wrong,
				Text: "with nothing to do, " + tale.Cause(change), Mask: compare.Mask{Resource: key.Resource, Name: lab.Plain(r, key.Name)},
			}
			turned := slices.ContainsFunc(fields, func(f objdiff.Field) bool { return strings.HasSuffix(f.Path, "].status") })
			matters := slices.DeleteFunc(slices.Clone(fields), func(f objdiff.Field) bool { return isHeartbeat(f, turned) })
			if len(matters) == 0 && len(change.Change.Before) > 0 && len(change.Change.After) > 0 {
				continue
			}
			lasting := len(matters) == 0
			for _, f := range matters {
				d.Mask.Field = subscript.ReplaceAllString(f.Path, "[*]")
				times[key.String()+f.Path]++
				_, counts := f.After.(int64)
				// A status may catch up once, or count the reconciles.
				lasting = !objdiff.Within(f.Path, "status") || isStamp(f, turned) || times[key.String()+f.Path] > 1 && !counts
				if lasting {
					break
				}
			}
			if !lasting {
				d = *note(&d, fmt.Sprintf("the status of %s changes at a resync or a restart", key.Resource))
			}
			if !yield(key, d) {
				return
			}
		}
	}
}

// isStamp reports whether a condition has got a new transition time without a transition.
func isStamp(f objdiff.Field, turned bool) bool {
	return strings.HasSuffix(f.Path, "].lastTransitionTime") && f.Before != nil && f.After != nil && !turned
}

var timeOfDay = regexp.MustCompile(`\d\d:\d\d:\d\d|^1\d{9}(\d{3}){0,3}$`)

// isHeartbeat reports whether a field only records when something has happened, in a place where that restarts nothing.
func isHeartbeat(f objdiff.Field, turned bool) bool {
	return timeOfDay.MatchString(fmt.Sprint(f.After)) && !isStamp(f, turned) && (objdiff.Within(f.Path, "status") || objdiff.Within(f.Path, "metadata.annotations"))
}
