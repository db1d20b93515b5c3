package explore

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// relistLimit is how long the operator may take to watch again after a watch has expired.
const relistLimit = 15 * time.Second

// holds are the resources whose events are being kept from the operator. "" stands for all.
type holds struct {
	proxy *fault.Proxy
	mu    sync.Mutex
	held  map[string]*fault.Injection
}

func (h *holds) add(resources ...string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, resource := range resources {
		injection, err := h.proxy.Inject(fault.HoldEvents{Match: fault.Match{Resource: resource}})
		if err != nil {
			return err
		}
		h.held[resource] = injection
	}
	return nil
}

func (h *holds) resources() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Sorted(maps.Keys(h.held))
}

func (h *holds) release(ctx context.Context, resources ...string) (err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, resource := range resources {
		if injection := h.held[resource]; injection != nil {
			err = errors.Join(err, injection.Remove(ctx))
		}
		delete(h.held, resource)
	}
	return err
}

// watches counts the operator's watches, by resource.
type watches struct {
	mu         sync.Mutex
	open, ever map[string]int
}

func (w *watches) opened(resource string) (closed func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.open[resource]++
	w.ever[resource]++
	return sync.OnceFunc(func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.open[resource]--; w.open[resource] == 0 {
			delete(w.open, resource)
		}
	})
}

func (w *watches) resources() sets.Set[string] {
	w.mu.Lock()
	defer w.mu.Unlock()
	return sets.KeySet(w.open)
}

// renewal returns a wait that ends when the resource's open watches have each been opened anew.
func (w *watches) renewal(resource string) func(context.Context) {
	w.mu.Lock()
	defer w.mu.Unlock()
	want := w.ever[resource] + w.open[resource]
	return func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, relistLimit)
		defer cancel()
		_ = poll.Until(ctx, func(context.Context) error { // an operator that never watches again shows in its outcome
			w.mu.Lock()
			defer w.mu.Unlock()
			if w.ever[resource] < want {
				return errors.New("not watching")
			}
			return nil
		})
	}
}

// relist ends the holds by expiring the watches that have missed something, so that
// the operator lists anew and sees only the present. The resources that the steps
// wrote come first, which makes the order the same in each run.
func (t *trial) relist(ctx context.Context) error {
	missedSteps, wrote := t.steps[t.plan.from:], sets.New[string]()
	t.update(func() {
		for _, step := range missedSteps {
			wrote = wrote.Union(step.wrote)
		}
	})
	held := sets.New(t.holds.resources()...)
	changed, err := t.changedSince(ctx, missedSteps[0].began, held)
	if err != nil {
		return err
	}
	renewals := map[string]func(context.Context){}
	for resource := range changed {
		renewals[resource] = t.watches.renewal(resource)
		expiry, err := t.proxy.Inject(fault.ExpireWatch{Match: fault.Match{Resource: resource}})
		if err != nil {
			return err
		}
		if err := expiry.Remove(ctx); err != nil {
			return err
		}
	}
	for _, group := range []sets.Set[string]{held.Difference(changed.Difference(wrote)), changed.Difference(wrote)} {
		if err := t.holds.release(ctx, sets.List(group)...); err != nil {
			return err
		}
		for resource := range group.Intersection(changed) {
			renewals[resource](ctx)
		}
		t.settleBehindHolds(ctx)
	}
	return nil
}

func (t *trial) changedSince(ctx context.Context, revision history.Revision, among sets.Set[string]) (sets.Set[string], error) {
	storage, _ := t.running.Storage()
	changed, err := sets.New[string](), storage.Feed.CatchUp(ctx)
	for resource := range among {
		if storage.Feed.MayHaveChanged(schema.ParseGroupResource(resource), revision) {
			changed.Insert(resource)
		}
	}
	return changed, err
}
