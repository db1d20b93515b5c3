package races

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/internal/search"
)

// olderState does harm where it makes the operator repeat a deletion.
var olderState = &disturbance{
	words: "see the state before", family: outdated, form: atWriteThenStep,
	propose: func(s *survey) (places []place) {
		for _, w := range s.writes {
			for w.to = w.inStep + 1; strings.HasPrefix(w.Verb, "delete") && w.to < len(s.steps); w.to++ {
				places = append(places, w.place)
			}
		}
		return places
	},
	faults: func(at place, _ []string) []fault.Fault {
		return []fault.Fault{at.counted(fault.OlderState{Match: at.write})}
	},
	end: func(ctx context.Context, a *attempt, t *search.Trial) error {
		if err := errors.Join(t.Finish(ctx), t.Restart(ctx), t.Idle(ctx)); err != nil {
			return err
		}
		return release(ctx, a, t)
	},
	pinEnd: "then restart the operator, and remove the fault once it has done what it can",
	story: func(t told) string {
		return fmt.Sprintf("The operator restarted after %s, and first saw the cluster as it was before %s", t.during, t.doing)
	},
}
