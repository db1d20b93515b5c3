// Package agent runs inside an operator's binary. It reports what it sees to the session in the test's process, which decides.
package agent

import (
	"cmp"
	"encoding/json"
	"errors"
	"net"
	"os"
	"runtime"
	"runtime/coverage"
	"sync"
	"sync/atomic"
	"time"

	"steadyenv/hook"
	"steadyenv/wire"
)

type agent struct {
	api       string // the API server's host and port
	quickKeys bool

	asking    sync.Mutex
	questions *json.Encoder
	answers   *json.Decoder
	// unanswered counts the questions, and renewing the requests for a lease, that are on their way.
	unanswered, renewing atomic.Int32

	mono time.Duration // the monotonic clock's lead

	// mu guards the rest. changes counts how often it was taken for a change.
	mu          sync.Mutex
	changes     atomic.Uint64
	calls       map[*call]bool
	queues      map[any]*queue
	items       []*item
	workers     map[uint64]*work // by goroutine
	controllers map[uint64]string
	active      map[*item]*work
	// firstSeen has, for each goroutine of the last look, the reconcile that it was part of when a look first saw it.
	firstSeen map[uint64]uint64
}

func init() {
	socket := os.Getenv(wire.Variable)
	os.Unsetenv(wire.Variable) // a process that the operator starts is not the operator
	switch socket {
	case "":
		return
	case wire.Prove:
		prove()
	}
	a := &agent{
		api:   net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")),
		calls: map[*call]bool{}, queues: map[any]*queue{}, quickKeys: os.Getenv(wire.QuickKeys) != "",
		workers: map[uint64]*work{}, controllers: map[uint64]string{}, active: map[*item]*work{},
	}
	questions, err := net.Dial("unix", socket)
	must(err)
	orders, err := net.Dial("unix", socket)
	must(err)
	a.questions, a.answers = json.NewEncoder(questions), json.NewDecoder(questions)
	hook.Route, hook.Agent = a.route, a
	in, out := json.NewDecoder(orders), json.NewEncoder(orders)
	a.obey(in, out) // the first order sets the clock before the operator's code reads it
	go func() {
		for {
			a.obey(in, out)
		}
	}()
}

func must(err error) {
	if err != nil {
		println("steadyenv's agent cannot go on:", err.Error())
		os.Exit(1)
	}
}

func (a *agent) change(do func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.changes.Add(1)
	do()
}

func (a *agent) ask(q wire.Question) (answer wire.Answer) {
	a.unanswered.Add(1)
	defer a.unanswered.Add(-1)
	a.asking.Lock()
	defer a.asking.Unlock()
	must(cmp.Or(a.questions.Encode(q), a.answers.Decode(&answer)))
	return answer
}

func (a *agent) route(action, address string) (string, error) {
	answer := a.ask(wire.Question{Route: &wire.Route{Action: action, Address: address}})
	if answer.Refusal != "" {
		return "", errors.New(answer.Refusal)
	}
	return answer.Address, nil
}

func (a *agent) Key(bits int) [][]byte {
	if !a.quickKeys {
		return nil
	}
	return a.ask(wire.Question{KeyBits: bits}).Key
}

func (a *agent) obey(in *json.Decoder, out *json.Encoder) {
	var order wire.Order
	must(in.Decode(&order))
	a.setClocks(order.Wall, order.Mono)
	var actions []func()
	a.mu.Lock()
	for _, id := range order.Forget {
		actions = append(actions, a.items[id].forget)
	}
	for _, id := range order.Add {
		actions = append(actions, a.items[id].add)
	}
	a.mu.Unlock()
	for _, act := range actions {
		act()
	}
	if order.Count {
		_ = coverage.WriteCountersDir(os.Getenv("GOCOVERDIR")) // any other binary has none
	}
	var report wire.Report
	if order.Look {
		report = a.look()
	}
	must(out.Encode(report))
}

// setClocks does not jump while a lease may be being renewed, since the
// renewal would miss its deadline. It waits for as long as that deadline usually is.
func (a *agent) setClocks(wall, mono time.Duration) {
	runtime.SteadySetLeads(int64(wall), int64(a.mono))
	for began := time.Now(); a.mono != mono; {
		overdue := time.Since(began) > 10*time.Second
		runtime.SteadyStopped(func(runnable bool) {
			if overdue || !runnable && a.renewing.Load() == 0 {
				runtime.SteadySetLeads(int64(wall), int64(mono))
				a.mono = mono
			}
		})
		if a.mono != mono {
			time.Sleep(100 * time.Microsecond)
		}
	}
}
