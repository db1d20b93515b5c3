package history

import (
	"context"

	"github.com/go-logr/logr"
)

type reconcileKey struct{}

// WithReconcile says which reconcile makes the requests of a context.
func WithReconcile(ctx context.Context, reconcile Seq) context.Context {
	return context.WithValue(ctx, reconcileKey{}, reconcile)
}

// ReconcileSink is a log sink that belongs to one reconcile. It stands in for
// [WithReconcile] where a reconcile's logger can be replaced and its context cannot.
type ReconcileSink interface{ Reconcile() Seq }

// ReconcileOf returns the record of the reconcile that ctx belongs to, or 0.
func ReconcileOf(ctx context.Context) Seq {
	if reconcile, ok := ctx.Value(reconcileKey{}).(Seq); ok {
		return reconcile
	}
	if sink, ok := logr.FromContextOrDiscard(ctx).GetSink().(ReconcileSink); ok {
		return sink.Reconcile()
	}
	return 0
}
