package races

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/search"
)

// relistLimit is how long the operator may take to watch again after a watch has expired.
const relistLimit = 15 * time.Second

var missed = &disturbance{
	words: "miss", family: unseen, form: inSteps,
	propose: func(s *survey) (places []place) {
		for n := range s.steps {
			if s.canHold(n) && s.steps[n].stepWrites > 1 {
				places = append(places, place{from: n, to: n})
			}
			if s.canHold(n) && s.canHold(n+1) {
				places = append(places, place{from: n, to: n + 1})
			}
		}
		return places
	},
	faults: func(_ place, watched []string) (faults []fault.Fault) {
		for _, resource := range watched {
			faults = append(faults, holdEvents(resource))
		}
		return faults
	},
	end: relist, pinEnd: "then inject fault.ExpireWatch{}, and remove the faults",
	story: func(t told) string { return "The operator saw nothing during " + t.during },
}

// relist ends the holds by expiring the watches that have missed something, so that
// the operator lists anew and sees only the present. The resources that the steps
// have written come first, which makes the order the same in each run.
func relist(ctx context.Context, a *attempt, t *search.Trial) error {
	r, err := t.SoFar(ctx)
	if err != nil {
		return err
	}
	bySteps := sets.New[string]()
	for _, record := range r.After(r.Steps[a.from].Began) {
		if record.Request != nil && record.Request.Stored && record.Actor.Role == history.Test {
			bySteps.Insert(record.Request.Resource)
		}
	}
	expired, open := time.Now(), tap.Of(t.Operator()).Watches()
	var first, later []int
	for i, hold := range a.injections {
		if hold.Hits() == 0 || bySteps.Has(a.watched[i]) {
			first = append(first, i)
		} else {
			later = append(later, i)
		}
		if hold.Hits() == 0 {
			open = slices.DeleteFunc(open, func(x *tap.Exchange) bool { return x.Resource == a.watched[i] })
			continue
		}
		expiry, err := t.Inject(fault.ExpireWatch{Match: fault.Match{Resource: a.watched[i]}})
		if err != nil {
			return err
		}
		if err := expiry.Remove(ctx); err != nil {
			return err
		}
	}
	for _, group := range [][]int{first, later} {
		for _, i := range group {
			err = errors.Join(err, a.injections[i].Remove(ctx))
		}
		for _, i := range group {
			awaitWatches(ctx, t, a.watched[i], countWatches(open, a.watched[i], time.Time{}), expired)
		}
		err = errors.Join(err, t.Idle(ctx))
	}
	return err
}

func countWatches(watches []*tap.Exchange, resource string, since time.Time) (n int) {
	for _, x := range watches {
		if x.Resource == resource && x.Sent.After(since) {
			n++
		}
	}
	return n
}

func awaitWatches(ctx context.Context, t *search.Trial, resource string, want int, since time.Time) {
	ctx, cancel := context.WithTimeout(ctx, relistLimit)
	defer cancel()
	_ = poll.Until(ctx, func(context.Context) error { // an operator that never watches again shows in its outcome
		if countWatches(tap.Of(t.Operator()).Watches(), resource, since) < want {
			return errors.New("not watching")
		}
		return nil
	})
}
