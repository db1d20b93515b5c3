package cluster

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/steadyenv/steadyenv/internal/poll"
	"github.com/steadyenv/steadyenv/internal/purge"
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
		if c.site.Attached && len(opts.StripFinalizers) > 0 {
			return errors.New("stripping finalizers is refused on an attached cluster")
		}
		ctx, cancel := poll.Within(ctx, cmp.Or(opts.Timeout, purge.Patience))
		defer cancel()
		purger := c.site.Purger()
		purger.Strip = opts.StripFinalizers
		return purger.Namespace(ctx, name)
	})
}
