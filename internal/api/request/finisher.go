package request

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// Finisher sees writes through to the server's answer after their caller has
// given up. The server may store a cancelled write at any later time, so this
// is the only way to know that none is on its way.
type Finisher struct {
	running sync.Map // the set of writes, as *http.Request
}

// RoundTrip sends a write. When the request's context ends, it returns at
// once, and the write goes on for as long as grace then says.
func (f *Finisher) RoundTrip(next http.RoundTripper, req *http.Request, grace func() time.Duration) (*http.Response, error) {
	f.running.Store(req, nil)
	if err := req.Context().Err(); err != nil {
		f.running.Delete(req)
		return nil, err
	}
	type outcome struct {
		resp *http.Response
		err  error
	}
	detached, cancel := context.WithCancel(context.WithoutCancel(req.Context()))
	answered := make(chan outcome)
	go func() {
		resp, err := next.RoundTrip(req.WithContext(detached))
		f.running.Delete(req)
		if err != nil {
			cancel()
		} else {
			resp.Body = Body{resp.Body, resp.Body, cancel}
		}
		select {
		case answered <- outcome{resp, err}:
		case <-req.Context().Done():
			if err == nil {
				_ = resp.Body.Close()
			}
		}
	}()
	select {
	case o := <-answered:
		return o.resp, o.err
	case <-req.Context().Done():
		timer := time.AfterFunc(grace(), cancel)
		context.AfterFunc(detached, func() { timer.Stop() })
		return nil, req.Context().Err()
	}
}

// Wait returns when the writes that are on their way now have ended.
func (f *Finisher) Wait(ctx context.Context) error {
	var waiting []any
	for req := range f.running.Range {
		waiting = append(waiting, req)
	}
	return poll.Until(ctx, func(context.Context) error {
		waiting = slices.DeleteFunc(waiting, func(req any) bool {
			_, running := f.running.Load(req)
			return !running
		})
		if len(waiting) > 0 {
			return fmt.Errorf("the server has not answered %d writes", len(waiting))
		}
		return nil
	})
}
