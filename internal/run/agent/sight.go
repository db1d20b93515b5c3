package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/base/testclock"
	"github.com/steadyenv/steadyenv/internal/run/agent/wire"
)

// limits has how long each kind of wait counts as work. For a timer that is
// time which has been skipped, so a busy machine uses up none of it.
var limits = map[wire.Kind]time.Duration{
	wire.Calling:      10 * time.Second,
	wire.Reading:      time.Second,
	wire.Sleeping:     5 * time.Second,
	wire.Retrying:     3 * time.Minute,
	wire.Syncing:      3 * time.Minute,
	wire.Reconnecting: 3 * time.Minute,
	wire.Campaigning:  3 * time.Minute,
}

// Sight is what a look into the process has found.
type Sight struct {
	// Busy says what can go on without any timer, or is "". The rest is set only if it is "".
	Busy string
	// Began is a time before the look.
	Began time.Time
	// Reconciling names a reconcile that is under way, and so waits for something.
	Reconciling string
	Timers      []Timer
	// Refusals counts the dials and lookups that the fence has refused.
	Refusals int
}

// Timer is one that work may follow.
type Timer struct {
	wire.Wait
	Due testclock.Instant
	// Delay is the time that it had left when it was first seen.
	Delay time.Duration
	// Short is set if it comes due within the limit of its kind. A loop of short sleeps uses that up, and then is no work.
	Short bool
}

func describe(w wire.Wait) string { return fmt.Sprintf("a goroutine (%s) %s", w.Place, w.Kind) }

func (t Timer) String() string { return describe(t.Wait) }

// patience is what a session keeps from one look to the next.
type patience struct {
	stays  map[stay]began
	timers []Timer
	// isCutOff is set while the fence has refused the latest dial, other than to the API server. reconciles counts those that have begun.
	isCutOff   bool
	refusals   int
	reconciles uint64
}

// stay is a goroutine's time at one place, over any number of timers. It is the wait without its timer.
type stay wire.Wait

func stayOf(w wire.Wait) stay {
	w.When, w.In = 0, 0
	return stay(w)
}

func (st stay) hasTimer() bool { return st.Kind != wire.Calling && st.Kind != wire.Reading }

// began is when a stay was first seen, in real time and in what had been skipped.
type began struct {
	at       time.Time
	hastened time.Duration
}

// Look brings the process's clock up to date, and looks into it. An error means that the process is ending, or that ctx has ended.
func (s *Session) Look(ctx context.Context) (Sight, error) {
	began := time.Now()
	report, err := s.report(ctx)
	if err != nil || report.Running {
		return Sight{Busy: "a goroutine is running"}, err
	}
	sight := s.weigh(report)
	sight.Began = began
	exchanges := slices.Concat(s.cfg.Tap.Unanswered(), s.cfg.Tap.Watches())
	for id, read := range report.Calls {
		i := slices.IndexFunc(exchanges, func(x *tap.Exchange) bool { return x.HTTP.Header.Get(wire.CallHeader) == id })
		if i < 0 || !exchanges[i].OwesNothing(read) {
			return Sight{Busy: "a request, an answer or an event is on its way"}, nil
		}
	}
	return sight, nil
}

func (s *Session) weigh(report wire.Report) Sight {
	s.mu.Lock()
	defer s.mu.Unlock()
	sight, stays := Sight{Reconciling: report.Reconciling, Refusals: s.refusals}, map[stay]began{}
	// A loop is not at its timer at every look, so only Rested ends those stays.
	maps.Copy(stays, s.stays)
	maps.DeleteFunc(stays, func(st stay, _ began) bool { return !st.hasTimer() })
	delays := map[int64]time.Duration{}
	for _, t := range s.timers {
		delays[t.When] = t.Delay
	}
	for _, w := range s.withHiddenDeadline(report) {
		since, seen := s.stays[stayOf(w)]
		if !seen {
			since = began{time.Now(), s.next.Mono}
		}
		stays[stayOf(w)] = since
		if w.When != 0 {
			delay := max(delays[w.When], w.In)
			// The timer is due at what has been skipped so far, plus what it has left.
			short := delay <= limits[w.Kind] && s.next.Mono-since.hastened+w.In <= limits[w.Kind]
			sight.Timers = append(sight.Timers, Timer{w, s.cfg.Clock.In(w.In), delay, short})
		} else if poll.Since(since.at) < limits[w.Kind] || w.Reconcile != 0 {
			sight.Busy = describe(w)
		}
	}
	s.stays, s.timers = stays, sight.Timers
	return sight
}

// hiddenDeadline is the When of a wait for a deadline that is only presumed.
const hiddenDeadline = -1

// Hangs reports whether the timer is a presumed deadline that has not come, although all the time for it has been skipped.
func (t Timer) Hangs() bool { return t.When == hiddenDeadline && !t.Short }

// withHiddenDeadline returns the waits of a report. A reconcile that waits for none of those after a refused dial
// most likely waits for the deadline of a context, whose timer names no goroutine. So it gets a retry's pause until that has come.
func (s *Session) withHiddenDeadline(report wire.Report) []wire.Wait {
	if !s.isCutOff || report.Reconciling == "" || slices.ContainsFunc(report.Waits, func(w wire.Wait) bool { return w.Reconcile != 0 }) {
		return report.Waits
	}
	w := wire.Wait{Kind: wire.Retrying, Goroutine: s.reconciles, Place: report.Reconciling, When: hiddenDeadline, In: 2 * time.Second}
	// The pauses grow, since each costs a look and further dials.
	if since, seen := s.stays[stayOf(w)]; seen {
		skipped := s.next.Mono - since.hastened
		w.In = max(w.In, min(skipped/2, limits[w.Kind]-skipped))
	}
	return append(report.Waits, w)
}

// Hasten skips a short wait. It moves only the process's monotonic clock, by which its timers go, and leaves the date alone.
func (s *Session) Hasten(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.next.Mono += d
}

// skipBackoff skips the pause that a reconcile makes right after the fence has refused its dial. Nothing that happens
// in the cluster meanwhile could make the next dial succeed, so that need not be idle first.
func (s *Session) skipBackoff() {
	const looks, between = 4, 200 * time.Microsecond
	for range looks {
		time.Sleep(between)
		sight, err := s.Look(context.Background()) // it ends with the process
		if err == nil && sight.Busy != "" {
			continue
		}
		// The timer of a second reconcile may be its deadline for something that the cluster has yet to do.
		if pauses := slices.DeleteFunc(slices.Clone(sight.Timers), func(t Timer) bool { return t.Reconcile == 0 }); len(pauses) == 1 && pauses[0].Short {
			s.Hasten(pauses[0].In)
			s.flush()
		}
		return
	}
}

// Rested notes that the last look has found no work. A goroutine that was not waiting for a timer then has its full patience again.
func (s *Session) Rested() {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.stays, func(st stay, _ began) bool {
		return st.hasTimer() && !slices.ContainsFunc(s.timers, func(t Timer) bool { return stayOf(t.Wait) == st })
	})
}

// Timers returns those of some kinds, as of the last look.
func (s *Session) Timers(kinds ...wire.Kind) []Timer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.timers), func(t Timer) bool { return !slices.Contains(kinds, t.Kind) })
}

// Started returns nil once the process has come to a wait or has begun to reconcile. One that cannot start ends before that.
func (s *Session) Started(ctx context.Context) error {
	sight, err := s.Look(ctx)
	if err != nil || sight.Busy == "" || len(s.Queues()) > 0 {
		return err
	}
	return errors.New("it is still starting: " + sight.Busy)
}

// HurryStart skips the earliest pause of a process that is not ready and has nothing else to do, such as a poll for its certificate.
// It skips only a few seconds in all, since the process may be waiting, with a deadline, for something that the test has yet to do.
func (s *Session) HurryStart(ctx context.Context) {
	const most = 10 * time.Second
	if len(s.cfg.Tap.Watches()) == 0 {
		return // a look would only slow a process that is still loading
	}
	if sight, err := s.Look(ctx); err != nil || sight.Busy != "" {
		return
	}
	skip := most
	for _, t := range s.Timers(wire.Sleeping, wire.Retrying, wire.Syncing) {
		skip = min(skip, t.In)
	}
	s.mu.Lock()
	if s.next.Mono+skip < most {
		s.next.Mono += skip
	}
	s.mu.Unlock()
	s.flush()
}
