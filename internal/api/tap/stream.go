package tap

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadyenv/steadyenv/internal/api/frames"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// The bounds of one watch's queue.
const (
	queueEvents = 10000
	queueBytes  = 64 << 20
)

// Event is one event of a watch, on its way to the caller.
type Event struct {
	frames.Event
	holds []*Injection // it waits while any of them is in effect
	delay *Injection   // it waits until due, while this is in effect
	due   time.Time
}

// Hold keeps the event back for as long as the fault is in effect.
func (e *Event) Hold(i *Injection) { e.holds = append(e.holds, i) }

// Delay keeps the event back for d, or until the fault ends.
func (e *Event) Delay(i *Injection, d time.Duration) { e.delay, e.due = i, time.Now().Add(d) }

// interruption is a fault's control over one watch as a whole.
type interruption struct {
	by   *Injection
	next func(*Stream) *Delivery
}

// Delivery is what a watch's caller gets next: an event, or the stream's end.
// With neither, the stream waits for a change, or for Wait if that is positive.
type Delivery struct {
	Event frames.Event
	Wait  time.Duration
	End   error
}

// Interrupt has a watch ask next what its caller gets, in place of its queue,
// until next returns nil. Both are called under the tap's lock.
func (x *Exchange) Interrupt(by *Injection, next func(*Stream) *Delivery) {
	at := len(x.interruptions)
	if by.rule.Total {
		at = 0
	}
	x.interruptions = slices.Insert(x.interruptions, at, interruption{by, next})
}

// Queued returns a watch's events about objects that its caller has yet to get. It needs the tap's lock.
func (x *Exchange) Queued() []*Event {
	if x.stream == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(x.stream.queue), func(e *Event) bool { return !e.IsChange() })
}

// Stream is the body of a watch. It always drains the server, which drops slow
// watchers, and gives the caller events strictly in order: a bookmark that
// overtook a held event would lose it at the next reconnect.
type Stream struct {
	Framing frames.Framing
	// An informer takes a watch that ends within a second of QuietSince, without an
	// event, for a failure. It is zero once there has been an event.
	QuietSince time.Time

	x      *Exchange
	room   poll.Signal
	unread []byte // of the event being sent; only Read uses it

	queue     []*Event
	size      int
	delivered int // the bytes of all events that have left the queue
	sending   *Event
	ended     error // why the server's side ended
	progress  progress
}

// Stream returns the body of an open watch.
func (x *Exchange) Stream() *Stream { return x.stream }

func newStream(x *Exchange, resp *http.Response) *Stream {
	s := &Stream{x: x, Framing: frames.Of(resp), room: poll.NewSignal(), QuietSince: time.Now(), progress: newProgress(x)}
	next := s.Framing.Reader(resp.Body)
	go catch.Run("a tap's watch", func() {
		for s.accept(next()) {
		}
	}, func(panicked *catch.Panic) {
		x.tap.cfg.Failures.Add(panicked)
		x.cancel()
	})
	return s
}

// accept queues an event, and reports whether to read another.
func (s *Stream) accept(event frames.Event, err error) bool {
	if err == nil && s.x.editEvent != nil {
		s.x.editEvent(event)
	}
	t := s.x.tap
	t.mu.Lock()
	defer t.mu.Unlock()
	defer s.x.changed.Send()
	if err != nil {
		s.ended = err
		return false
	}
	e := &Event{Event: event}
	for _, i := range t.active {
		if i.rule.OnEvent != nil && e.IsChange() {
			i.rule.OnEvent(s.x, e)
		}
	}
	s.queue, s.size = append(s.queue, e), s.size+len(e.Frame)
	for len(s.queue) > queueEvents || s.size > queueBytes {
		if hold := s.queue[0].heldBy(); hold != nil {
			// The caller resumes from the last event that it got, so none is lost.
			s.ended = fmt.Errorf("%s overflowed on %s: a watch can hold at most %d events or %d MiB, so it was cut",
				hold, s.x.Path, queueEvents, queueBytes>>20)
			t.cfg.Failures.Add(s.ended)
			s.queue, s.size = nil, 0
			return false
		}
		s.x.changed.Send()
		t.mu.Unlock()
		select { // the caller is slow, so the server has to wait as it would without us
		case <-s.room:
		case <-s.x.HTTP.Context().Done():
		}
		t.mu.Lock()
		if s.x.HTTP.Context().Err() != nil {
			return false
		}
	}
	return true
}

func (e *Event) heldBy() *Injection {
	if i := slices.IndexFunc(e.holds, (*Injection).InEffect); i >= 0 {
		return e.holds[i]
	}
	return nil
}

// holds reports whether i is keeping an event in the queue.
func (s *Stream) holds(i *Injection) bool {
	return slices.ContainsFunc(s.queue, func(e *Event) bool { return slices.Contains(e.holds, i) })
}

// owes reports whether the caller has yet to get an event or an interruption that a fault has kept back, and that no other fault keeps.
func (s *Stream) owes(i *Injection) bool {
	// While a total fault keeps everything back, nothing is on its way out.
	if slices.ContainsFunc(s.x.interruptions, func(in interruption) bool { return in.by.rule.Total && in.by.InEffect() }) {
		return false
	}
	interrupted := slices.ContainsFunc(s.x.interruptions, func(in interruption) bool { return in.by == i })
	by := func(e *Event) bool { return e.delay == i || slices.Contains(e.holds, i) }
	if interrupted || s.sending != nil && by(s.sending) {
		return true
	}
	for _, e := range s.queue {
		if e.heldBy() != nil {
			return false
		}
		if by(e) {
			return true
		}
	}
	return false
}

func (s *Stream) Read(p []byte) (int, error) {
	for len(s.unread) == 0 {
		d := s.Next()
		if d.End != nil {
			return 0, d.End
		}
		if len(d.Event.Frame) > 0 {
			s.unread = d.Event.Frame
			break
		}
		var due <-chan time.Time
		if d.Wait > 0 {
			due = time.After(d.Wait)
		}
		select {
		case <-s.x.changed:
		case <-due:
		case <-s.x.HTTP.Context().Done():
			return 0, s.x.HTTP.Context().Err()
		}
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

// Next takes what the caller is to get now, without waiting.
func (s *Stream) Next() Delivery {
	t := s.x.tap
	t.mu.Lock()
	defer t.mu.Unlock()
	s.sending = nil
	d := s.decide()
	if d.End != nil || d.Event.Type == watch.Error {
		t.informers.ended(s.x, d.Event.Type == watch.Error)
	}
	if len(d.Event.Frame) > 0 && (d.Event.Type != watch.Bookmark || s.progress.Listing) && !s.isRenewal(d.Event) {
		t.activity.Add()
	}
	if len(d.Event.Frame) > 0 {
		s.progress.note(d.Event)
		s.delivered += len(d.Event.Frame)
	}
	return d
}

// isRenewal reports whether an event tells one of Kubernetes' programs of a change to a lease that is none of a garbage collector's business.
// A leader renews its lease at each move of the clock, and the wait for that program's silence would begin anew each time.
func (s *Stream) isRenewal(event frames.Event) bool {
	if event.Type != watch.Modified || s.x.Resource != "leases.coordination.k8s.io" || s.x.tap.Actor().Role != history.System {
		return false
	}
	lease, err := event.Object()
	return err == nil && len(lease.OwnerReferences) == 0 && lease.DeletionTimestamp == nil
}

func (s *Stream) decide() Delivery {
	for x := s.x; len(x.interruptions) > 0; x.interruptions = x.interruptions[1:] {
		if d := x.interruptions[0].next(s); d != nil {
			return *d
		}
	}
	if len(s.queue) == 0 {
		return Delivery{End: s.ended}
	}
	e := s.queue[0]
	if e.heldBy() != nil {
		return Delivery{}
	}
	if wait := time.Until(e.due); wait > 0 && e.delay.InEffect() {
		return Delivery{Wait: wait}
	}
	s.queue[0] = nil
	s.queue, s.size, s.sending, s.QuietSince = s.queue[1:], s.size-len(e.Frame), e, time.Time{}
	s.room.Send()
	if e.EndsInitialEvents() {
		s.QuietSince = time.Now() // a streaming list has ended, and the watch begins
	}
	return Delivery{Event: e.Event}
}
