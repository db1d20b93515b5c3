package replica

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
)

// drainOnStop makes the watches of lw discard their last events when they are
// stopped. controller-runtime passes metadata-only events through watch.Filter,
// whose goroutine would otherwise wait for ever to deliver one.
func drainOnStop(lw toolscache.ListerWatcher) {
	funcs, ok := lw.(*toolscache.ListWatch)
	if !ok || funcs.WatchFuncWithContext == nil {
		return
	}
	begin := funcs.WatchFuncWithContext
	funcs.WatchFuncWithContext = func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
		w, err := begin(ctx, opts)
		if err != nil {
			return nil, err
		}
		return drainedWatch{w}, nil
	}
}

type drainedWatch struct{ watch.Interface }

func (w drainedWatch) Stop() {
	w.Interface.Stop()
	go func() {
		for range w.ResultChan() {
			continue
		}
	}()
}
