package replica

import (
	"context"
	"fmt"
	"runtime"
	"strings"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/run/goroutines"
)

// PanicHandlers has no lock, so this is the only safe time to add to it.
func init() { utilruntime.PanicHandlers = append(utilruntime.PanicHandlers, onPanic) }

type whereKey struct{}

// report records a panic, unless the replica has been killed: after a real crash there would be no process to panic.
func (r *Replica) report(p *catch.Panic) {
	if !r.Killed() {
		r.cfg.Failures.Add(p)
	}
}

// onPanic sees the panics that controller-runtime swallows, and those that
// client-go is about to end the process with.
func onPanic(ctx context.Context, value any) {
	r := Of(ctx)
	if r == nil {
		// Its label finds the owner of a panic that comes with no context of ours.
		r, _ = goroutines.Current().(*Replica)
		if r == nil {
			return
		}
	}
	where, ok := ctx.Value(whereKey{}).(string)
	if !ok {
		where = "a reconciler or event handler"
	}
	p := catch.Recovered(where+" of "+r.cfg.Name, value)
	crashing := utilruntime.ReallyCrash && strings.Contains(p.Stack, "util/runtime.HandleCrash")
	if crashing && strings.Contains(p.Stack, "base/catch.Run(") {
		return // it is thrown again, and reported where we catch it
	}
	r.report(p)
	if crashing {
		// Such as an event handler on a cache that the user has made. Ending
		// the goroutine is the one way to keep client-go from panicking again.
		r.failStart(fmt.Errorf("%s panicked", where))
		runtime.Goexit()
	}
}
