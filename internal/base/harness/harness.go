// Package harness connects package testhook with whatever runs an operator in a
// test. Production binaries link it, so it imports nothing else of this module.
package harness

import (
	"context"

	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
)

// Harness is what runs an operator in a test.
type Harness interface {
	// Clock returns the operator's clock.
	Clock() clock.WithTickerAndDelayedExecution
	// Busy records work that cannot be seen, until done is called.
	Busy(what string) (done func())
	// Connect returns a copy of cfg whose requests count as the operator's own.
	Connect(cfg *rest.Config) *rest.Config
}

type key struct{}

// With returns a context that carries h.
func With(ctx context.Context, h Harness) context.Context { return context.WithValue(ctx, key{}, h) }

// Of returns the harness that ctx carries, or nil outside a test.
func Of(ctx context.Context) Harness {
	h, _ := ctx.Value(key{}).(Harness)
	return h
}
