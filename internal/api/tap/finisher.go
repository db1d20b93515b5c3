package tap

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// finisher sees writes through to the server's answer after their caller has
// given up. The server may store a cancelled write at any later time, so this
// is the only way to know that none is on its way.
type finisher struct {
	running sync.Map // the set of channels that are closed when a write has ended
}

// finish calls send. When ctx ends, it returns at once, and the write goes on for as long as grace then says.
func (f *finisher) finish(ctx context.Context, send func(context.Context) (*http.Response, error), grace func() time.Duration) (*http.Response, error) {
	ended := make(chan struct{})
	f.running.Store(ended, nil)
	end := func() {
		f.running.Delete(ended)
		close(ended)
	}
	if err := ctx.Err(); err != nil {
		end()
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
		end()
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
	for ended := range f.running.Range {
		if err := poll.Receive(ctx, ended.(chan struct{})); err != nil {
			return fmt.Errorf("%w: the server has not answered a write", err)
		}
	}
	return nil
}
