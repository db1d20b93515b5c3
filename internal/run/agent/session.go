package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/api/upstream"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/base/testclock"
	"github.com/steadyenv/steadyenv/internal/run/agent/wire"
	"github.com/steadyenv/steadyenv/internal/run/queues"
)

// Refusal follows the address in the error of a dial or a lookup that the fence has refused.
const Refusal = " is beyond loopback, so steadyenv refuses it unless Hosts or --host gives it a stand-in"

// Config describes the surroundings of one process.
type Config struct {
	// Socket is the path on which to listen, and API is the host and port of the process's door.
	Socket, API string
	Tap         *tap.Tap
	Clock       *testclock.Clock
	Network     *Network
	Failures    catch.Reporter
	// Unreadable is given the error of an informer that could not take in the server's answer.
	Unreadable func(error)
}

// Session is our side of the agent in one process. It is safe for concurrent use.
type Session struct {
	cfg      Config
	listener net.Listener
	// launchedAt is how far the clock had been moved in all when the process started.
	launchedAt time.Duration

	// ordering is held from before the agent connects until it has had its first order, and then through each order.
	ordering sync.Mutex
	orders   *json.Encoder
	reports  *json.Decoder

	// panicking has the place of each item's panic, until the item is reconciled without one. Only serve uses it.
	panicking map[wire.Item]string

	mu     sync.Mutex
	queues map[int]*queues.Remote
	// next collects the next order. Its Mono has only what Hasten has skipped.
	next wire.Order
	patience
}

// Listen returns a session for a process that is about to start with [Session.Variable]. It ends with the process, or at Close.
func Listen(cfg Config) (*Session, error) {
	listener, err := net.Listen("unix", cfg.Socket)
	if err != nil {
		return nil, err
	}
	s := &Session{
		cfg: cfg, listener: listener, launchedAt: cfg.Clock.Total(), queues: map[int]*queues.Remote{}, panicking: map[wire.Item]string{},
	}
	s.ordering.Lock()
	go catch.Run("the session with an agent", s.serve, func(p *catch.Panic) { cfg.Failures.Add(p) })
	return s, nil
}

// Variable returns the environment variable by which the agent finds the session.
func (s *Session) Variable() string { return wire.Variable + "=" + s.cfg.Socket }

// Close ends a session whose process has ended, or has never started.
func (s *Session) Close() { _ = s.listener.Close() }

func (s *Session) serve() {
	var conns [2]net.Conn
	for i := range conns {
		conn, err := s.listener.Accept()
		if err != nil {
			s.ordering.Unlock()
			return
		}
		defer conn.Close()
		conns[i] = conn
	}
	s.orders, s.reports = json.NewEncoder(conns[1]), json.NewDecoder(conns[1])
	_, _ = s.exchange(false) // if the process has ended, the questions show that too
	s.ordering.Unlock()
	for questions, answers := json.NewDecoder(conns[0]), json.NewEncoder(conns[0]); ; {
		var q wire.Question
		if questions.Decode(&q) != nil || answers.Encode(s.answer(q)) != nil {
			break
		}
	}
	for _, queue := range s.queues { // only this goroutine changes the map
		queue.Close()
	}
}

// order sends all that has been collected, with the clock as it is now.
func (s *Session) order(look bool) (wire.Report, error) {
	s.ordering.Lock()
	defer s.ordering.Unlock()
	if s.orders == nil {
		return wire.Report{}, errors.New("its agent has never connected")
	}
	return s.exchange(look)
}

func (s *Session) exchange(look bool) (report wire.Report, err error) {
	s.mu.Lock()
	order := s.next
	s.next.Add, s.next.Forget, s.next.Count = nil, nil, false
	s.mu.Unlock()
	order.Wall, order.Mono, order.Look = s.cfg.Clock.Skipped(), order.Mono+s.cfg.Clock.Total()-s.launchedAt, look
	if err = s.orders.Encode(order); err == nil {
		err = s.reports.Decode(&report)
	}
	return report, err
}

func (s *Session) flush() { _, _ = s.order(false) } // fails only if the process has ended

// report is an order to look that ends with ctx, since the process may be suspended.
func (s *Session) report(ctx context.Context) (wire.Report, error) {
	var report wire.Report
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		report, err = s.order(true)
	}()
	if cause := poll.Receive(ctx, done); cause != nil {
		return wire.Report{}, cause
	}
	return report, err
}

// WriteCounters has a binary that was built with -cover write what it has run so far, which it otherwise does only if it exits by itself.
func (s *Session) WriteCounters(ctx context.Context) {
	s.mu.Lock()
	s.next.Count = true
	s.mu.Unlock()
	_, _ = s.report(ctx) // a process that has ended has nothing more to write
}

// Queues returns the trackers of the process's work queues.
func (s *Session) Queues() (trackers []*queues.Tracker) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(s.queues)) {
		trackers = append(trackers, s.queues[id].Tracker)
	}
	return trackers
}

func (s *Session) queueOf(q wire.Question) *queues.Remote {
	if queue := s.queues[q.Item.Queue]; queue != nil {
		return queue
	}
	collect := func(ids *[]int) func(any) {
		return func(key any) {
			s.mu.Lock()
			defer s.mu.Unlock()
			*ids = append(*ids, key.(wire.Item).ID)
			go s.flush()
		}
	}
	name := cmp.Or(q.Began, &wire.Began{Controller: "a work queue"}).Controller
	queue := queues.NewTracker(name, s.name(), s.cfg.Clock, s.cfg.Tap).FollowRemote(collect(&s.next.Add), collect(&s.next.Forget))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queues[q.Item.Queue] = queue
	return queue
}

func (s *Session) name() string { return s.cfg.Tap.Actor().Name }

func (s *Session) answer(q wire.Question) (a wire.Answer) {
	var delays []priorityqueue.AddOpts
	for _, delay := range q.Delays {
		delays = append(delays, priorityqueue.AddOpts{After: delay.After, RateLimited: delay.Retry})
	}
	switch {
	case q.Route != nil:
		return s.route(*q.Route)
	case q.KeyBits != 0:
		a.Key = nextKey(q.KeyBits)
	case q.Failure != "":
		if strings.Contains(q.Failure, upstream.ListFailed) {
			s.cfg.Unreadable(errors.New(q.Failure))
		}
	case q.Panic != nil:
		s.notePanic(q.Item, q.Panic)
	case q.Began != nil:
		s.mu.Lock()
		s.reconciles++
		s.mu.Unlock()
		a.Record = uint64(s.queueOf(q).Began(q.Item, q.Began.Controller, q.Began.Merges))
	case q.Ended != nil:
		var err error
		if q.Ended.Error != "" {
			err = &apierrors.StatusError{ErrStatus: metav1.Status{Message: q.Ended.Error, Reason: metav1.StatusReason(q.Ended.Reason)}}
		}
		if !strings.HasPrefix(q.Ended.Error, "panic: ") {
			delete(s.panicking, q.Item)
		}
		s.queueOf(q).Ended(q.Item, err, delays)
	default:
		s.queueOf(q).Delay(q.Item, delays)
	}
	return a
}

func (s *Session) route(r wire.Route) (a wire.Answer) {
	named := r.Address
	switch r.Action {
	case "listen":
		address, err := s.cfg.Network.listen(r.Address)
		if err != nil {
			return wire.Answer{Refusal: err.Error()}
		}
		a.Address = address
	case "lookup":
		a.Address = s.cfg.Network.lookup(r.Address, s.cfg.API)
	default:
		a.Address, named = s.cfg.Network.dial(r.Address, s.cfg.API)
	}
	if a.Address == "" || r.Action == "dial" && a.Address != s.cfg.API {
		s.mu.Lock()
		if s.isCutOff = a.Address == ""; s.isCutOff {
			s.refusals++
		}
		s.mu.Unlock()
	}
	if a.Address == "" {
		s.cfg.Tap.Mark(history.DialRefused, named)
		a.Refusal = named + Refusal
		if len(s.cfg.Network.Hosts) == 0 {
			go s.skipBackoff()
		}
	}
	return a
}

// notePanic reports a reconcile's panic once for each key, since the controller retries it without end.
func (s *Session) notePanic(item wire.Item, p *wire.Panic) {
	where := "a webhook or an event handler of " + s.name()
	if item != (wire.Item{}) {
		if s.panicking[item] == p.Location {
			return
		}
		s.panicking[item] = p.Location
		where = fmt.Sprintf("the reconciler of %s, for %s", s.queues[item.Queue].Name, item)
	}
	s.cfg.Failures.Add(&catch.Panic{Where: where, Value: p.Value, Location: p.Location, Stack: p.Stack})
}

// Annotate gives a request the reconcile and the line of code that the agent has sent with it.
func Annotate(x *tap.Exchange) {
	if reconcile, err := strconv.ParseUint(x.HTTP.Header.Get(wire.ReconcileHeader), 10, 64); err == nil {
		x.Reconcile = history.Seq(reconcile)
		x.Source, _ = strconv.Unquote(x.HTTP.Header.Get(wire.SourceHeader)) // a read has none
	}
}
