package operator

import (
	"bytes"
	"context"
	"fmt"
	"reflect"
	"regexp"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/internal/failure"
)

// PanicHandlers has no lock, so this is the only safe time to add to it.
func init() { utilruntime.PanicHandlers = append(utilruntime.PanicHandlers, onPanic) }

type (
	replicaKey struct{}
	whereKey   struct{}
)

func withReplica(ctx context.Context, r *replica) context.Context {
	return context.WithValue(ctx, replicaKey{}, r)
}

func (r *replica) report(p *failure.Panic) { r.operator.base.failures.Add(p) }

// onPanic sees the panics that controller-runtime swallows, and those that
// client-go is about to end the process with.
func onPanic(ctx context.Context, value any) {
	r, _ := ctx.Value(replicaKey{}).(*replica)
	if r == nil {
		if r = replicaOfGoroutine(); r == nil {
			return
		}
	}
	where, ok := ctx.Value(whereKey{}).(string)
	if !ok {
		where = "a reconciler or event handler"
	}
	p := failure.Recovered(where+" of "+r.name, value)
	crashing := utilruntime.ReallyCrash && strings.Contains(p.Stack, "util/runtime.handleCrash(")
	if crashing && strings.Contains(p.Stack, "internal/failure.Catch(") {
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

const goroutineLabel = "steadyenv-replica"

var (
	labelled     sync.Map // label to *replica
	profiling    sync.Mutex
	labelPattern = regexp.MustCompile(`"` + goroutineLabel + `":"([^"]+)"`)
)

// labelGoroutines runs fn under a profiler label, which every goroutine that it
// starts inherits. That finds the owner of a panic that comes with no context of ours.
func (r *replica) labelGoroutines(fn func()) {
	label := fmt.Sprintf("%p", r)
	labelled.Store(label, r)
	defer labelled.Delete(label)
	pprof.Do(context.Background(), pprof.Labels(goroutineLabel, label), func(context.Context) { fn() })
}

// replicaOfGoroutine reads the caller's label from the goroutine profile, in
// which it is the one goroutine that is writing the profile for us.
func replicaOfGoroutine() *replica {
	profiling.Lock()
	defer profiling.Unlock()
	var profile bytes.Buffer
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // a buffer takes all
	for record := range strings.SplitSeq(profile.String(), "\n\n") {
		if !strings.Contains(record, "operator.replicaOfGoroutine") || !strings.Contains(record, "pprof.writeGoroutine") {
			continue
		}
		if match := labelPattern.FindStringSubmatch(record); match != nil {
			r, _ := labelled.Load(match[1])
			owner, _ := r.(*replica)
			return owner
		}
	}
	return nil
}

// guardReconciler reports a panic once for each object, until it reconciles
// without one. The controller retries it without end, which must not fail every
// later test. Controllers with request types of their own are left to onPanic.
func guardReconciler(g *guarded, controller reflect.Value) {
	do := field[reconcile.Reconciler](controller, "Do")
	if do == nil || *do == nil {
		return
	}
	inner := *do
	var panicking sync.Map // request to the place of its last panic
	*do = reconcile.Func(func(ctx context.Context, req reconcile.Request) (result reconcile.Result, err error) {
		failure.Catch("", func() {
			result, err = inner.Reconcile(ctx, req)
			panicking.Delete(req)
		}, func(p *failure.Panic) {
			p.Where = fmt.Sprintf("the reconciler of %s of %s, for %s", g.what, g.replica.name, req)
			if last, _ := panicking.Swap(req, p.Location); last != p.Location {
				g.replica.report(p)
			}
			err = fmt.Errorf("panic: %v [recovered]", p.Value)
			if p.Recorded() {
				// Each retry of a failed assertion would fail the test then running.
				err = reconcile.TerminalError(err)
			}
		})
		return result, err
	})
}
