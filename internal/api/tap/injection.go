package tap

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// ErrClosed is the error of injecting a fault into a tap that has been closed.
var ErrClosed = errors.New("the proxy is closed, or the operator has been stopped")

// Send continues an exchange towards the server.
type Send func() (*http.Response, error)

// Handler answers an exchange, with or without the help of next.
type Handler func(x *Exchange, next Send) (*http.Response, error)

// Rule is where a fault steps in. Each hook is optional.
type Rule struct {
	// OnRequest handles a new request.
	OnRequest Handler
	// Total is set if nothing gets past the fault. It then comes before all others.
	Total bool
	// OnOpen meets each request in progress when the fault begins, under the tap's lock.
	OnOpen func(x *Exchange)
	// OnEvent meets each watch event about an object as it arrives, under the tap's lock.
	OnEvent func(x *Exchange, e *Event)
}

// Injection is a fault in effect.
type Injection struct {
	tap          *Tap
	name         string
	hit, removed chan struct{}

	// Guarded by the tap's lock.
	rule   Rule
	hits   int
	parked map[*Exchange]bool // true for a request that waits until the fault ends
}

// Inject puts the rule that describe returns into effect, for open watches too, until it is removed.
func (t *Tap) Inject(name string, describe func(*Injection) (Rule, error)) (*Injection, error) {
	i := &Injection{tap: t, name: name, hit: make(chan struct{}), removed: make(chan struct{}), parked: map[*Exchange]bool{}}
	rule, err := describe(i)
	if err != nil {
		return nil, fmt.Errorf("invalid %s: %w", i, err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return nil, ErrClosed
	}
	t.active = append(t.active, i)
	t.Mark(history.FaultBegan, name)
	i.adopt(rule)
	return i, nil
}

// Become replaces the injection's rule, as a fault does whose trigger has come.
func (i *Injection) Become(rule Rule) {
	i.Locked(func() {
		if i.InEffect() {
			i.adopt(rule)
		}
	})
}

func (i *Injection) adopt(rule Rule) {
	i.rule = rule
	for x := range i.tap.open {
		if rule.OnOpen != nil {
			rule.OnOpen(x)
		}
		x.changed.Send()
	}
}

// chain puts the faults before last: total ones first, and the others in the order of their injection.
func chain(x *Exchange, faults []Rule, last Send) Send {
	for _, total := range []bool{false, true} {
		for _, rule := range slices.Backward(faults) {
			if next := last; rule.OnRequest != nil && rule.Total == total {
				last = func() (*http.Response, error) { return rule.OnRequest(x, next) }
			}
		}
	}
	return last
}

// Obstacle returns a fault that is keeping back a resource's events now, or nil.
func (t *Tap) Obstacle(resource string) *Injection {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, i := range t.active {
		for x := range t.open {
			if x.Resource == resource && (i.parked[x] || x.stream != nil && x.stream.holds(i)) {
				return i
			}
		}
		if i.rule.Total {
			return i
		}
	}
	return nil
}

// String describes the fault.
func (i *Injection) String() string { return i.name }

// IsTotal reports whether nothing gets past the fault.
func (i *Injection) IsTotal() (total bool) {
	i.Locked(func() { total = i.rule.Total })
	return total
}

// Crasher returns what crashes the fault's actor, or nil if that cannot crash.
func (i *Injection) Crasher() func() { return i.tap.cfg.Crash }

// Crasher returns what ends the tap's actor at once and has it started again, or nil if that actor cannot crash.
func (t *Tap) Crasher() func() { return t.cfg.Crash }

// Link returns the way by which the exchange has come, which is another in each life of its actor.
func (x *Exchange) Link() *Link { return x.link }

// Locked calls do under the tap's lock.
func (i *Injection) Locked(do func()) {
	i.tap.mu.Lock()
	defer i.tap.mu.Unlock()
	do()
}

// Hits returns how many requests and watch events the fault has affected.
func (i *Injection) Hits() (hits int) {
	i.Locked(func() { hits = i.hits })
	return hits
}

// WaitHit returns once the fault has been hit.
func (i *Injection) WaitHit(ctx context.Context) error {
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
	return poll.Until(ctx, func(context.Context) error {
		i.tap.mu.Lock()
		defer i.tap.mu.Unlock()
		i.end()
		if len(i.parked) > 0 {
			return fmt.Errorf("%s still has %d requests", i, len(i.parked))
		}
		for x := range i.tap.open {
			if x.stream != nil && x.stream.owes(i) {
				return fmt.Errorf("the caller of %s has not taken the events that %s held", x.Path, i)
			}
		}
		return nil
	})
}

// end takes the fault out of effect. It needs the lock.
func (i *Injection) end() {
	if !i.InEffect() {
		return
	}
	close(i.removed)
	i.tap.active = slices.DeleteFunc(i.tap.active, func(other *Injection) bool { return other == i })
	i.tap.Mark(history.FaultEnded, i.name)
	for x := range i.tap.open {
		x.changed.Send()
	}
}

// InEffect is false for a fault that has been removed, and for nil.
func (i *Injection) InEffect() bool { return i != nil && !poll.Closed(i.removed) }

// WasHit reports whether the fault has been hit. It needs no lock.
func (i *Injection) WasHit() bool { return poll.Closed(i.hit) }

// Count notes that the fault has affected an exchange. It needs the lock.
func (i *Injection) Count(x *Exchange) {
	i.hits++
	if i.hits == 1 {
		close(i.hit)
	}
	if x.recorded != 0 && x.fault != i.name {
		i.tap.Record(history.Record{Mark: &history.Mark{Kind: history.FaultHit, Text: i.name, Request: x.recorded}})
	}
	x.fault = i.name
	if x.entered != nil {
		x.entered.Fault = i.name
	}
}

// Claim counts a hit, unless the fault has ended or has had its limit of hits. A limit of 0 is none.
func (i *Injection) Claim(x *Exchange, limit int) (claimed bool) {
	i.Locked(func() {
		claimed = i.InEffect() && (limit == 0 || i.hits < limit)
		if claimed {
			i.Count(x)
		}
	})
	return claimed
}

// Park holds a request until the fault ends, or until a channel that is not nil fires. It fails if the caller gives up first.
func (i *Injection) Park(x *Exchange, until <-chan time.Time) error {
	i.Locked(func() { i.parked[x] = until == nil })
	defer i.Locked(func() { delete(i.parked, x) })
	select {
	case <-i.removed:
	case <-until:
	case <-x.caller.Done():
	case <-x.HTTP.Context().Done():
	}
	return errors.Join(x.caller.Err(), x.HTTP.Context().Err())
}
