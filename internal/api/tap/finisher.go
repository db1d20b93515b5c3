package tap

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// finisher sees writes through to the server's answer after their caller has
// given up. The server may store a cancelled write at any later time, so this
// is the only way to know that none is on its way.
type finisher struct {
	running sync.Map // the set of writes
}

// finish calls send. When ctx ends, it returns at once, and the write goes on for as long as grace then says.
func (f *finisher) finish(ctx context.Context, send func(context.Context) (*http.Response, error), grace func() time.Duration) (*http.Response, error) {
	write := new(int)
	f.running.Store(write, nil)
	if err := ctx.Err(); err != nil {
		f.running.Delete(write)
		return nil, err
	}
	type outcome struct {
		resp *http.Response
		err  error
	}
	detached, cancel := context.WithCancel(context.WithoutCancel(ctx))
	answered := make(chan outcome)
	go func() {
		resp, err := send(detached)
		f.running.Delete(write)
		if err != nil {
			cancel()
		} else {
			resp.Body = body{resp.Body, resp.Body, cancel}
		}
		select {
		case answered <- outcome{resp, err}:
		case <-ctx.Done():
			if err == nil {
				_ = resp.Body.Close()
			}
		}
	}()
	select {
	case o := <-answered:
		return o.resp, o.err
	case <-ctx.Done():
		timer := time.AfterFunc(grace(), cancel)
		context.AfterFunc(detached, func() { timer.Stop() })
		return nil, ctx.Err()
	}
}

// wait returns when the writes that are on their way now have ended.
func (f *finisher) wait(ctx context.Context) error {
	var waiting []any
	for write := range f.running.Range {
		waiting = append(waiting, write)
	}
	return poll.Until(ctx, func(context.Context) error {
		waiting = slices.DeleteFunc(waiting, func(write any) bool {
			_, running := f.running.Load(write)
			return !running
		})
		if len(waiting) > 0 {
			return fmt.Errorf("the server has not answered %d writes", len(waiting))
		}
		return nil
	})
}
