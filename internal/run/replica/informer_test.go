package replica

import (
	"context"
	"testing"
	"testing/synctest"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
)

// synctest fails the test if a goroutine stays blocked.
func TestStoppedWatchLeavesNoGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := watch.NewFake()
		lw := &toolscache.ListWatch{WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) {
			return watch.Filter(source, func(e watch.Event) (watch.Event, bool) { return e, true }), nil
		}}
		drainOnStop(lw)
		w, err := lw.WatchWithContext(t.Context(), metav1.ListOptions{})
		if err != nil {
			t.Fatal(err)
		}
		source.Add(&metav1.PartialObjectMetadata{})
		w.Stop()
		if !source.IsStopped() {
			t.Error("the source goes on")
		}
	})
}
