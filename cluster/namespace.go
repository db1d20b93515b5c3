package cluster

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/purge"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// DeleteOptions tune [Cluster.DeleteNamespace].
type DeleteOptions struct {
	// Timeout is how long operators have to finish their finalizers; 30 s by default.
	Timeout time.Duration
	// StripFinalizers are removed instead of awaited. Attached clusters refuse
	// this, since their finalizers may guard something real.
	StripFinalizers []string
}

// DeleteNamespace deletes a namespace with its objects of every kind, and
// returns when the name can be used again. It needs no controllers. A namespace
// that does not exist is no error. After the time-out, the error names the
// objects and finalizers that block it.
func (c *Cluster) DeleteNamespace(ctx context.Context, name string, opts DeleteOptions) error {
	return c.do(ctx, "deleting namespace "+name, func(ctx context.Context) error {
		if _, refusal := c.running.Storage(); refusal != nil && len(opts.StripFinalizers) > 0 {
			return fmt.Errorf("stripping finalizers: %w", refusal)
		}
		ctx, cancel := poll.Within(ctx, cmp.Or(opts.Timeout, purge.Patience))
		defer cancel()
		purger := c.running.Purger(ctx)
		purger.Strip = opts.StripFinalizers
		return purger.Namespace(ctx, name)
	})
}
