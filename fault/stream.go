package fault

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadyenv/steadyenv/internal/api/frames"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/report/blame"
)

// The bounds of one watch's queue.
const (
	queueEvents = 10000
	queueBytes  = 64 << 20
)

// event is one frame of a watch.
type event struct {
	frame []byte
	holds []*Injection // it waits while any of them is in effect
	skew  *Injection   // it waits until due, while this is in effect
	due   time.Time
}

// stream is the body of a watch. It always drains the server, which drops slow
// watchers, and gives the caller events strictly in order: a bookmark that
// overtook a held event would lose it at the next reconnect.
type stream struct {
	proxy   *Proxy
	x       *exchange
	framing frames.Framing
	room    poll.Signal
	unread  []byte // of the event being sent; only Read uses it

	queue   []*event
	size    int
	sending *event
	ended   error // why the server's side ended
	// An informer takes a watch that ends within a second of this, without an
	// event, for a failure. Zero once there has been an event.
	quietSince time.Time
}

func newStream(p *Proxy, x *exchange, resp *http.Response) *stream {
	s := &stream{proxy: p, x: x, framing: frames.Of(x.http, resp), room: poll.NewSignal(), quietSince: time.Now()}
	next := s.framing.Splitter(resp.Body)
	go catch.Run("a fault proxy", func() {
		for s.accept(next()) {
		}
	}, func(panicked *catch.Panic) {
		blame.Of(p).Add(panicked)
		x.cancel()
	})
	return s
}

// accept queues a frame, and reports whether to read another.
func (s *stream) accept(frame []byte, err error) bool {
	s.proxy.mu.Lock()
	defer s.proxy.mu.Unlock()
	defer s.x.changed.Send()
	if err != nil {
		s.ended = err
		return false
	}
	e := &event{frame: frame}
	for _, i := range s.proxy.active {
		if i.onEvent != nil && frames.IsChange(frame) {
			i.onEvent(s.x, e)
		}
	}
	s.queue, s.size = append(s.queue, e), s.size+len(frame)
	for len(s.queue) > queueEvents || s.size > queueBytes {
		if hold := s.queue[0].heldBy(); hold != nil {
			// The caller resumes from the last event that it got, so none is lost.
			s.ended = fmt.Errorf("%s overflowed on %s: a watch can hold at most %d events or %d MiB, so it was cut",
				hold, s.x.Path, queueEvents, queueBytes>>20)
			blame.Of(s.proxy).Add(s.ended)
			s.queue, s.size = nil, 0
			return false
		}
		s.x.changed.Send()
		s.proxy.mu.Unlock()
		select { // the caller is slow, so the server has to wait as it would without us
		case <-s.room:
		case <-s.x.http.Context().Done():
		}
		s.proxy.mu.Lock()
		if s.x.http.Context().Err() != nil {
			return false
		}
	}
	return true
}

func (e *event) heldBy() *Injection {
	if i := slices.IndexFunc(e.holds, (*Injection).inEffect); i >= 0 {
		return e.holds[i]
	}
	return nil
}

// holds reports whether i is keeping an event in the queue.
func (s *stream) holds(i *Injection) bool {
	return slices.ContainsFunc(s.queue, func(e *event) bool { return slices.Contains(e.holds, i) })
}

// owes reports whether something that i held back is still on its way out.
func (s *stream) owes(i *Injection) bool {
	// A partition keeps everything back, so nothing can be awaited behind one.
	if slices.ContainsFunc(s.x.interruptions, func(in interruption) bool { return in.by.outermost && in.by.inEffect() }) {
		return false
	}
	interrupted := slices.ContainsFunc(s.x.interruptions, func(in interruption) bool { return in.by == i })
	by := func(e *event) bool { return e.skew == i || slices.Contains(e.holds, i) }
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

func (s *stream) Read(p []byte) (int, error) {
	for len(s.unread) == 0 {
		d := s.next()
		if d.end != nil {
			return 0, d.end
		}
		if s.unread = d.frame; len(d.frame) > 0 {
			break
		}
		var due <-chan time.Time
		if d.wait > 0 {
			due = time.After(d.wait)
		}
		select {
		case <-s.x.changed:
		case <-due:
		case <-s.x.http.Context().Done():
			return 0, s.x.http.Context().Err()
		}
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

func (s *stream) next() delivery {
	s.proxy.mu.Lock()
	defer s.proxy.mu.Unlock()
	s.sending = nil
	d := s.decide()
	if s.x.informer && (d.end != nil || frames.Type(d.frame) == watch.Error) {
		s.proxy.informers.interrupt(s.x)
	}
	return d
}

func (s *stream) decide() delivery {
	for x := s.x; len(x.interruptions) > 0; x.interruptions = x.interruptions[1:] {
		if d := x.interruptions[0].next(s); d != nil {
			return *d
		}
	}
	if len(s.queue) == 0 {
		return delivery{end: s.ended}
	}
	e := s.queue[0]
	if e.heldBy() != nil {
		return delivery{}
	}
	if wait := time.Until(e.due); wait > 0 && e.skew.inEffect() {
		return delivery{wait: wait}
	}
	s.queue[0] = nil
	s.queue, s.size, s.sending = s.queue[1:], s.size-len(e.frame), e
	s.room.Send()
	if s.quietSince = (time.Time{}); frames.EndsInitialEvents(e.frame) {
		s.quietSince = time.Now() // a streaming list has ended, and the watch begins
	}
	return delivery{frame: e.frame}
}
