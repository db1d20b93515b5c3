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

// RoundTrip sends a write. If the request's context ends first, the write goes
// on for as long as grace then says, and the context's error is returned after it.
func (f *Finisher) RoundTrip(next http.RoundTripper, req *http.Request, grace func() time.Duration) (*http.Response, error) {
	f.running.Store(req, nil)
	defer f.running.Delete(req)
	ctx := req.Context()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	detached, cancel := context.WithCancel(context.WithoutCancel(ctx))
	inTime := context.AfterFunc(ctx, func() {
		_ = poll.Pause(detached, grace()) // the answer ends it early
		cancel()
	})
	resp, err := next.RoundTrip(req.WithContext(detached))
	if !inTime() {
		if err == nil {
			_ = resp.Body.Close()
		}
		err = ctx.Err()
	}
	if err != nil {
		cancel()
		return nil, err
	}
	resp.Body = Body{resp.Body, resp.Body, cancel}
	return resp, nil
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
