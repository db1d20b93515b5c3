// Package gomegaenv improves the waits of a suite that stays as it is. With [SettleFirst] they let
// the operators finish before they look. With that or [WakeOnWrites], Eventually looks again as
// soon as a cluster is written to, instead of sleeping out its polling interval.
//
// Time-outs, matchers and messages stay Gomega's own. A suite that gets quicker can show
// races that its polling has hidden, such as an Update right after a wait that now conflicts.
package gomegaenv

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/onsi/gomega"
	"github.com/onsi/gomega/types"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/control/running"
)

// WakeOnWrites makes every call of Gomega's package-level Eventually wake on
// writes to these clusters, until t ends. Call it where the clusters are started:
//
//	gomegaenv.WakeOnWrites(GinkgoT(), c)
//
// It replaces gomega.Default, so parallel tests in one process should use [Wrap].
func WakeOnWrites(t framework.TB, clusters ...*cluster.Cluster) {
	t.Helper()
	wrapDefault(t, clusters, false)
}

func wrapDefault(t framework.TB, clusters []*cluster.Cluster, settles bool) {
	t.Helper()
	before, w := gomega.Default, wrap(t, gomega.Default, clusters)
	w.settles = w.settles || settles
	framework.Use(t) // which fails properly where t takes no cleanup
	t.Cleanup(func() { gomega.Default = before })
	gomega.Default = w
}

// Wrap returns a Gomega like g, such as one from NewWithT, whose Eventually wakes on writes to these clusters.
func Wrap(t framework.TB, g gomega.Gomega, clusters ...*cluster.Cluster) gomega.Gomega {
	t.Helper()
	return wrap(t, g, clusters)
}

func wrap(t framework.TB, g gomega.Gomega, clusters []*cluster.Cluster) waking {
	t.Helper()
	all, err := running.All(clusters)
	w := waking{Gomega: g, clusters: all}
	if outer, ok := g.(waking); ok {
		all = slices.DeleteFunc(all, func(c *running.Cluster) bool { return slices.Contains(outer.clusters, c) })
		w = waking{Gomega: outer.Gomega, clusters: slices.Concat(outer.clusters, all), settles: outer.settles}
	}
	w.own, _ = w.Inner().(*gomega.WithT)
	switch {
	case g == nil:
		err = errors.New("the Gomega is nil")
	case w.own == nil:
		err = fmt.Errorf("a %T is not Gomega's own, and has no method Inner that returns that", g)
	case !rereadsPolling():
		err = errors.New("this version of Gomega cannot be woken, since it ignores a polling interval that changes during a wait; use its Eventually as it is")
	}
	if err != nil {
		t.Fatalf("gomegaenv: %v", err)
	}
	return w
}

// rereadsPolling tries out the one thing that waking needs and that Gomega does not document.
var rereadsPolling = sync.OnceValue(func() bool {
	var wait types.AsyncAssertion
	polls := 0
	wait = gomega.NewGomega(func(string, ...int) {}).Eventually(func() int {
		wait.WithPolling(0)
		polls++
		return polls
	}, 30*time.Second, time.Hour)
	return wait.Should(gomega.Equal(2))
})

type waking struct {
	gomega.Gomega
	own      *gomega.WithT // the innermost, which has the default intervals
	clusters []*running.Cluster
	settles  bool
}

// Inner is how RegisterFailHandler and its like find the real Gomega.
func (w waking) Inner() gomega.Gomega {
	if wrapper, ok := w.Gomega.(interface{ Inner() gomega.Gomega }); ok {
		return wrapper.Inner()
	}
	return w.Gomega
}

func (w waking) Eventually(actualOrCtx any, args ...any) types.AsyncAssertion {
	return w.await(false, 0, append([]any{actualOrCtx}, args...))
}

func (w waking) EventuallyWithOffset(offset int, actualOrCtx any, args ...any) types.AsyncAssertion {
	return w.await(false, offset, append([]any{actualOrCtx}, args...))
}

// await makes an Eventually or a Consistently.
func (w waking) await(consistently bool, offset int, args []any) types.AsyncAssertion {
	const ownFrames = 2 // which a complaint about the arguments must pass over
	begin, at := w.Gomega.EventuallyWithOffset, 0
	if consistently {
		begin = w.Gomega.ConsistentlyWithOffset
	}
	if _, isContext := args[0].(context.Context); isContext && len(args) > 1 {
		at = 1
	}
	polled := reflect.ValueOf(args[at])
	a := &assertion{from: w, consistently: consistently, polls: polled.Kind() == reflect.Func && !polled.IsNil(), timeout: unset, interval: unset}
	if a.polls && !consistently {
		args[at] = a.observe(polled)
	}
	a.inner = begin(offset+ownFrames, args[0], args[1:]...)
	a.note(slices.Delete(args, at, at+1))
	return a.WithOffset(offset)
}
