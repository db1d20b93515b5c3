package queues

import (
	"errors"
	"reflect"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/upstream"
	"github.com/steadyenv/steadyenv/internal/base/caller"
)

// FollowTyped follows a controller with a request type of its own. Go cannot
// make a queue of a type that is known only at run time, so the tracker learns
// of each reconcile from the controller's log, and looks into the queue by reflection.
func (t *Tracker) FollowTyped(newQueue, newLogger reflect.Value) {
	after(newQueue, func(_ []reflect.Value, queue reflect.Value) reflect.Value {
		t.change(func() { t.queue = reflected{queue.Elem()} })
		return queue
	})
	after(newLogger, func(args []reflect.Value, logger reflect.Value) reflect.Value {
		if args[0].IsNil() {
			return logger
		}
		// Each call through the sink is one frame deeper.
		inner := logger.Interface().(logr.Logger).WithCallDepth(2)
		return reflect.ValueOf(logr.New(reconcileSink{inner: inner, tracker: t, key: args[0].Elem().Interface(), record: new(history.Seq)}))
	})
}

// after replaces a function of one result by one that passes that result through change.
func after(field reflect.Value, change func(args []reflect.Value, result reflect.Value) reflect.Value) {
	original := reflect.ValueOf(field.Interface())
	field.Set(reflect.MakeFunc(field.Type(), func(args []reflect.Value) []reflect.Value {
		return []reflect.Value{change(args, original.Call(args)[0])}
	}))
}

type reconcileSink struct {
	inner   logr.Logger
	tracker *Tracker
	key     any
	id      types.UID
	record  *history.Seq // set before the reconciler is called
}

func (reconcileSink) Init(logr.RuntimeInfo)    {}
func (s reconcileSink) Reconcile() history.Seq { return *s.record }

func (s reconcileSink) Enabled(level int) bool {
	return level == upstream.ProgressLevel || s.inner.V(level).Enabled()
}

func (s reconcileSink) WithName(name string) logr.LogSink {
	s.inner = s.inner.WithName(name)
	return s
}

func (s reconcileSink) WithValues(keysAndValues ...any) logr.LogSink {
	s.inner = s.inner.WithValues(keysAndValues...)
	if len(keysAndValues) == 2 && keysAndValues[0] == upstream.LogsID {
		s.id, _ = keysAndValues[1].(types.UID)
	}
	return s
}

func (s reconcileSink) Info(level int, msg string, keysAndValues ...any) {
	s.inner.V(level).Info(msg, keysAndValues...)
	if level != upstream.ProgressLevel || !calledByController() {
		return
	}
	switch {
	case msg == upstream.LogsBeginning:
		s.tracker.change(func() { s.tracker.began(s.key) })
		*s.record = s.tracker.Reconciles(s.key, s.id)
	case msg == upstream.LogsSuccess:
		s.end(reconcile.Result{}, nil)
	case strings.HasPrefix(msg, upstream.LogsRequeue):
		after, _ := time.ParseDuration(strings.TrimPrefix(msg, upstream.LogsDelay)) // none for a plain requeue
		s.end(reconcile.Result{RequeueAfter: after, Requeue: after == 0}, nil)
	}
}

func (s reconcileSink) Error(err error, msg string, keysAndValues ...any) {
	s.inner.Error(err, msg, keysAndValues...)
	if msg == upstream.LogsError && calledByController() {
		s.end(reconcile.Result{}, err)
	}
}

// calledByController tells the controller's lines from a reconciler's that read the same.
func calledByController() bool {
	const ownFrames = 2 // this function and the sink's method
	return strings.HasPrefix(caller.Beyond(ownFrames, "github.com/go-logr/").Function, upstream.ControllerPackage+".")
}

func (s reconcileSink) end(result reconcile.Result, err error) {
	t := s.tracker
	t.Returned(s.key, result, err)
	retry := result.Requeue || err != nil && !errors.Is(err, reconcile.TerminalError(nil)) //nolint:staticcheck // operators still use it
	t.change(func() {
		if retry || result.RequeueAfter > 0 {
			t.added(s.key, priorityqueue.AddOpts{RateLimited: retry, After: result.RequeueAfter}, 0)
		}
		delete(t.active, s.key)
	})
}
