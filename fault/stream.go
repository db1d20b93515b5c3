package fault

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/internal/failure"
	"github.com/steadyenv/steadyenv/internal/poll"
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
	framing framing
	room    poll.Signal
	unread  []byte // of the event being sent; only Read uses it

	queue       []*event
	size        int
	sending     *event
	ended       error // why the server's side ended
	toldExpired bool
	// An informer takes a watch that ends within a second of this, without an
	// event, for a failure. Zero once there has been an event.
	quietSince time.Time
}

func newStream(p *Proxy, x *exchange, resp *http.Response) *stream {
	// Some servers indent for these callers.
	agent := x.http.UserAgent()
	pretty := x.http.URL.Query().Has("pretty") || slices.ContainsFunc([]string{"curl", "Wget", "Mozilla"}, func(prefix string) bool {
		return strings.HasPrefix(agent, prefix)
	})
	s := &stream{proxy: p, x: x, framing: framingOf(resp.Header.Get("Content-Type"), pretty), room: poll.NewSignal(), quietSince: time.Now()}
	next := s.framing.splitter(resp.Body)
	go failure.Catch("a fault proxy", func() {
		for s.accept(next()) {
		}
	}, func(panicked *failure.Panic) {
		failure.Of(p).Add(panicked)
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
		if i.onEvent != nil && isChange(frame) {
			i.onEvent(s.x, e)
		}
	}
	s.queue, s.size = append(s.queue, e), s.size+len(frame)
	for len(s.queue) > queueEvents || s.size > queueBytes {
		if hold := s.queue[0].heldBy(); hold != nil {
			// The caller resumes from the last event that it got, so none is lost.
			s.ended = fmt.Errorf("%s overflowed on %s: a watch can hold at most %d events or %d MiB, so it was cut",
				hold, s.x.Path, queueEvents, queueBytes>>20)
			failure.Of(s.proxy).Add(s.ended)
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

// owes reports whether something that i held back is still on its way out.
func (s *stream) owes(i *Injection) bool {
	if s.x.partitioned.inEffect() {
		return false
	}
	by := func(e *event) bool { return e.skew == i || slices.Contains(e.holds, i) }
	if s.x.partitioned == i || s.x.expired == i || s.sending != nil && by(s.sending) {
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
		frame, wait, err := s.next()
		if err != nil {
			return 0, err
		}
		if s.unread = frame; len(frame) > 0 {
			break
		}
		var due <-chan time.Time
		if wait > 0 {
			due = time.After(wait)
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

// next returns the frame to send, or the stream's end. With neither, the
// stream waits for a change, or for the time returned if that is positive.
func (s *stream) next() (frame []byte, wait time.Duration, err error) {
	s.proxy.mu.Lock()
	defer s.proxy.mu.Unlock()
	s.sending = nil
	if silent, wait, err := s.acrossPartition(); silent {
		return nil, wait, err
	}
	if s.x.expired != nil {
		return s.expire()
	}
	if len(s.queue) == 0 {
		return nil, 0, s.ended
	}
	e := s.queue[0]
	if e.heldBy() != nil {
		return nil, 0, nil
	}
	if wait := time.Until(e.due); wait > 0 && e.skew.inEffect() {
		return nil, wait, nil
	}
	s.queue[0] = nil
	s.queue, s.size, s.sending = s.queue[1:], s.size-len(e.frame), e
	s.room.Send()
	if s.quietSince = (time.Time{}); !isChange(e.frame) && bytes.Contains(e.frame, []byte(metav1.InitialEventsAnnotationKey)) {
		s.quietSince = time.Now() // a streaming list has ended, and the watch begins
	}
	return e.frame, 0, nil
}
