package nodesim

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// fairTime is the longest that the nodes wait for operators that stay busy.
const fairTime = 3 * time.Second

// turn has the nodes wait until the operators are idle, since real nodes are slower than operators too. Otherwise an operator that lacks
// a watch could see a pod ready in a reconcile that something else has caused, and would pass by luck.
type turn struct {
	operatorsIdle func() bool

	mu                   sync.Mutex
	busySince, lastAsked time.Time
}

// hasCome reports whether the operators are idle, or have been busy at every
// look for the fair time. After a pause in the looks that time begins anew.
func (t *turn) hasCome(now time.Time) bool {
	idle := t.operatorsIdle == nil || t.operatorsIdle()
	t.mu.Lock()
	defer t.mu.Unlock()
	if idle {
		t.lastAsked = time.Time{}
		return true
	}
	if now.Sub(t.lastAsked) > fairTime {
		t.busySince = now
	}
	t.lastAsked = now
	return now.Sub(t.busySince) >= fairTime
}

func (t *turn) wait(ctx context.Context) error {
	return poll.Until(ctx, func(context.Context) error {
		if !t.hasCome(time.Now()) {
			return errors.New("the operators are busy")
		}
		return nil
	})
}
