package running

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/base/caller"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// Do runs an operation that ends at once if one of the clusters stops or loses
// a server. It is marked in their histories, and its error names the clusters and what was being done.
// The error's text has no value of a Secret.
func Do(ctx context.Context, what string, clusters []*Cluster, operation func(context.Context) error) error {
	var names []string
	var hider secrets.Hider
	var err error
	for _, c := range clusters {
		var cancel context.CancelFunc
		ctx, cancel = poll.AlsoUntil(ctx, c.life)
		defer cancel()
		names, hider = append(names, c.Name()), hider.With(c.Hider())
		err = cmp.Or(err, c.Ended())
		c.test.Record(history.Record{Mark: &history.Mark{Kind: history.Call, Text: what, Source: caller.Source()}})
	}
	if err == nil {
		err = operation(logs.With(ctx, "cluster", strings.Join(names, ", ")))
	}
	if err != nil {
		return fmt.Errorf(`cluster "%s": %s: %w`, strings.Join(names, `", "`), what, hider.Wrap(poll.WithCause(ctx, err)))
	}
	return nil
}

// Exclusively calls operation while no Reset, checkpoint or new operator can begin on the clusters.
func Exclusively(ctx context.Context, clusters []*Cluster, operation func() error) error {
	// All callers take the locks in one order, so that they cannot deadlock.
	for _, c := range slices.SortedFunc(slices.Values(clusters), func(a, b *Cluster) int { return cmp.Compare(a.serial, b.serial) }) {
		if err := c.exclusive.Acquire(ctx); err != nil {
			return fmt.Errorf("waiting for a Reset to end: %w", err)
		}
		defer c.exclusive.Release()
	}
	return operation()
}

// Join adds a component that is about to start, once no Reset is in progress.
func (c *Cluster) Join(ctx context.Context, component Component) error {
	if c.storage == nil {
		c.ReadSecrets(ctx) // the component may print them
	}
	return Exclusively(ctx, []*Cluster{c}, func() error {
		if err := c.Ended(); err != nil {
			return err
		}
		return c.add(component)
	})
}
