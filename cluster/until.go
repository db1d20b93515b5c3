package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/run/settle"
)

// untilLimit is the deadline of [Until] when its context has none.
const untilLimit = time.Minute

// Until calls check now and after each write to these clusters, until it returns
// nil. It also looks four times a second, for conditions outside them, and more
// often if a cluster is attached, since that shows no writes. It waits for a
// minute unless ctx has a deadline, and its error then has check's last.
func Until(ctx context.Context, check func(context.Context) error, clusters ...*Cluster) error {
	all, err := running.All(clusters)
	if check == nil {
		err = errors.New("the check is nil")
	}
	if err != nil {
		return fmt.Errorf("waiting for a condition: %w", err)
	}
	return running.Do(ctx, "waiting for a condition", all, func(ctx context.Context) error {
		ctx, cancel := poll.ByDefault(ctx, untilLimit)
		defer cancel()
		waker := settle.NewWaker(all)
		return poll.Repeat(ctx, check, func() error { return waker.Sleep(ctx, 250*time.Millisecond) })
	})
}
