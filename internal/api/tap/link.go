package tap

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/request"
	"github.com/steadyenv/steadyenv/internal/base/caller"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// These say how long a write may go on after its actor has ended. The time is short for a write that passes through a proxy, since the
// proxy may be holding it on purpose, and itself waits for the writes that it has passed on.
const (
	directGrace  = 5 * time.Second
	proxiedGrace = 250 * time.Millisecond
)

// ErrCutOff is the error of each request through a link that has been cut.
var ErrCutOff = errors.New("the operator has been stopped or killed")

// tappedKey marks the context of a request that a tap has taken. An operator's config may be
// a copy of the test's, and so lead through both taps. Only the first one then sees the request.
type tappedKey struct{}

// Link connects an actor with its tap, from one start of that actor until it ends.
type Link struct {
	tap *Tap
	// ending reports whether the actor is ending, and not merely giving up on one request.
	ending func() bool
	filter Handler
	isDoor bool // the actor is another process
	cut    atomic.Bool
	writes sync.Map // the set of channels that are closed when a write has ended
	doors  sync.Map // the set of doors that writes have gone through
}

// Link returns a link for a life of the actor that ends with life.
func (t *Tap) Link(life context.Context) *Link {
	return &Link{tap: t, ending: func() bool { return life.Err() != nil }}
}

// Filtered puts filter between the faults and the server. It is for a link that has not been used yet.
func (l *Link) Filtered(filter Handler) *Link {
	l.filter = filter
	return l
}

// Connect returns a copy of cfg whose requests go through the link.
func (l *Link) Connect(cfg *rest.Config) *rest.Config {
	cfg = rest.CopyConfig(cfg)
	cfg.Wrap(l.Wrap)
	return cfg
}

// Wrap returns next behind the link.
func (l *Link) Wrap(next http.RoundTripper) http.RoundTripper {
	return kube.Around(next, func(req *http.Request) (*http.Response, error) {
		if req.Context().Value(tappedKey{}) != nil {
			return next.RoundTrip(req)
		}
		resp, err := l.roundTrip(next, req)
		if err != nil && (l.IsCut() || l.ending()) {
			return acceptEvent(req, err)
		}
		return resp, err
	})
}

func (l *Link) roundTrip(next http.RoundTripper, req *http.Request) (*http.Response, error) {
	source := ""
	carry := func(ctx context.Context) (*http.Response, error) {
		x := l.tap.parse(ctx, req)
		if l.IsCut() {
			x.cancel()
			return nil, ErrCutOff
		}
		x.Source, x.link = source, l
		return l.tap.carry(x, func() (*http.Response, error) { return l.send(x, next) })
	}
	if req.Method == http.MethodGet || req.Header.Get("Upgrade") != "" {
		return carry(req.Context())
	}
	source = caller.Source()
	if l.tap.cfg.Actor.Role == history.Test {
		return carry(req.Context())
	}
	grace := directGrace
	for _, door := range RouteTo(req.URL.Host).doors {
		grace = proxiedGrace
		l.doors.LoadOrStore(door, nil)
	}
	return l.finish(req.Context(), carry, grace)
}

// send passes a request on, unless the link has been cut while a fault delayed that request.
func (l *Link) send(x *Exchange, next http.RoundTripper) (*http.Response, error) {
	switch {
	case l.IsCut():
		return nil, ErrCutOff
	case l.filter != nil:
		return l.filter(x, func() (*http.Response, error) { return x.send(next) })
	}
	return x.send(next)
}

// acceptEvent hides from an actor that has ended that its event was not stored. Recorders send theirs some
// time after they were recorded, and would print each failure and retry it for minutes. Other requests keep their error.
func acceptEvent(req *http.Request, err error) (*http.Response, error) {
	info := request.Parse(req.Method, req.URL)
	if info.Resource.Resource != "events" || !info.IsWrite() {
		return nil, err
	}
	return (&Exchange{HTTP: req}).Respond(http.StatusOK, runtime.ContentTypeJSON, fmt.Appendf(nil, `{"kind":"Event","apiVersion":%q}`, info.Resource.GroupVersion())), nil
}

// Cut keeps all later requests from reaching a server.
func (l *Link) Cut() { l.cut.Store(true) }

// IsCut reports whether [Link.Cut] has been called.
func (l *Link) IsCut() bool { return l.cut.Load() }

// Drain returns when none of the writes that have been sent is still on its way.
func (l *Link) Drain(ctx context.Context) (err error) {
	for ended := range l.writes.Range {
		if cause := poll.Receive(ctx, ended.(chan struct{})); cause != nil {
			err = fmt.Errorf("%w: the server has not answered a write", cause)
			break
		}
	}
	for door := range l.doors.Range {
		err = errors.Join(err, door.(*Door).link.Drain(ctx))
	}
	return err
}

// finish calls send, and follows the write until the server answers, even after the caller has given up. The server may store
// a cancelled write at any later time, so only its answer shows that the write is over.
// When ctx ends, finish returns at once. If the actor is ending, the write then goes on for the grace, and otherwise it is cancelled.
func (l *Link) finish(ctx context.Context, send func(context.Context) (*http.Response, error), grace time.Duration) (*http.Response, error) {
	ended := make(chan struct{})
	l.writes.Store(ended, nil)
	end := func() {
		l.writes.Delete(ended)
		close(ended)
	}
	if err := ctx.Err(); err != nil {
		end()
		return nil, err
	}
	detached, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var resp *http.Response
	var err error
	go func() {
		if resp, err = send(detached); err != nil {
			cancel()
		} else {
			resp.Body = body{resp.Body, resp.Body, cancel}
		}
		end()
	}()
	if poll.Receive(ctx, ended) == nil {
		return resp, err
	}
	if !l.ending() {
		grace = 0
	}
	go func() {
		defer time.AfterFunc(grace, cancel).Stop()
		<-ended
		if err == nil {
			_ = resp.Body.Close()
		}
	}()
	return nil, ctx.Err()
}
