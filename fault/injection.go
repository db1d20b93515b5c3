package fault

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// waitLimit is the deadline of waits whose context has none.
const waitLimit = time.Minute

// Fault is one of this package's ways to misbehave.
type Fault interface {
	behaviour(*Injection) (behaviour, error)
}

// behaviour is where a fault steps in. Each hook is optional.
type behaviour struct {
	// onRequest handles a new request.
	onRequest func(x *exchange, next send) (*http.Response, error)
	outermost bool
	// onOpen meets each request in progress at injection, under the lock.
	onOpen func(x *exchange)
	// onEvent meets each watch event as it arrives, under the lock.
	onEvent func(x *exchange, e *event)
	// obstructs reports, under the lock, whether it is keeping back a resource's events.
	obstructs func(resource string) bool
}

// interruption is a fault's hold on one watch as a whole.
type interruption struct {
	by *Injection
	// next is asked under the lock, before the watch's queue. It returns nil once it is over.
	next func(*stream) *delivery
}

// delivery is what a watch's caller gets next: a frame, or the stream's end.
// With neither, the stream waits for a change, or for wait if that is positive.
type delivery struct {
	frame []byte
	wait  time.Duration
	end   error
}

// errCut breaks off a request, as a lost connection does.
var errCut = errors.New("cut by a fault")

// Injection is a fault in effect.
type Injection struct {
	behaviour
	proxy        *Proxy
	name         string
	hit, removed chan struct{}
	hits, parked int
}

// String describes the fault.
func (i *Injection) String() string { return i.name }

// Hits returns how many requests and watch events the fault has affected.
func (i *Injection) Hits() int {
	i.proxy.mu.Lock()
	defer i.proxy.mu.Unlock()
	return i.hits
}

// WaitHit returns once the fault has been hit: for [HoldEvents], when an event
// is being held. It waits for a minute unless ctx has a deadline.
func (i *Injection) WaitHit(ctx context.Context) error {
	ctx, cancel := poll.ByDefault(ctx, waitLimit)
	defer cancel()
	select {
	case <-i.hit:
	case <-i.removed:
	case <-ctx.Done():
	}
	if i.Hits() > 0 {
		return nil
	}
	return errors.Join(fmt.Errorf("%s has not been hit", i), context.Cause(ctx))
}

// Remove ends the fault. It returns when the requests and events that it held
// have been passed on, to the caller or to another fault.
func (i *Injection) Remove(ctx context.Context) error {
	ctx, cancel := poll.ByDefault(ctx, waitLimit)
	defer cancel()
	return poll.Until(ctx, func(context.Context) error {
		i.proxy.mu.Lock()
		defer i.proxy.mu.Unlock()
		i.end()
		if i.parked > 0 {
			return fmt.Errorf("%s still has %d requests", i, i.parked)
		}
		for x := range i.proxy.open {
			if x.stream != nil && x.stream.owes(i) {
				return fmt.Errorf("the caller of %s has not taken the events that %s held", x.Path, i)
			}
		}
		return nil
	})
}

// The methods below need the proxy's lock, unless they say otherwise.

func (i *Injection) end() {
	if !i.inEffect() {
		return
	}
	close(i.removed)
	i.proxy.active = slices.DeleteFunc(i.proxy.active, func(other *Injection) bool { return other == i })
	for x := range i.proxy.open {
		x.changed.Send()
	}
}

func (i *Injection) inEffect() bool {
	if i == nil {
		return false
	}
	select {
	case <-i.removed:
		return false
	default:
		return true
	}
}

func (i *Injection) count(x *exchange) {
	if i.hits++; i.hits == 1 {
		close(i.hit)
	}
	x.Fault = i.name
}

// claim takes the lock and counts a hit, unless the fault has ended or has had
// its limit of hits. A limit of 0 is none.
func (i *Injection) claim(x *exchange, limit int) bool {
	i.proxy.mu.Lock()
	defer i.proxy.mu.Unlock()
	if !i.inEffect() || limit > 0 && i.hits >= limit {
		return false
	}
	i.count(x)
	return true
}

// park takes the lock as needed, and holds a request until the fault ends or
// until fires. It fails if the caller gives up first.
func (i *Injection) park(x *exchange, until <-chan time.Time) error {
	add := func(n int) {
		i.proxy.mu.Lock()
		defer i.proxy.mu.Unlock()
		i.parked += n
	}
	add(1)
	defer add(-1)
	select {
	case <-i.removed:
	case <-until:
	case <-x.http.Context().Done():
	}
	return x.http.Context().Err()
}
