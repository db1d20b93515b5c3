package agent

import (
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"steadyenv/hook"
	"steadyenv/wire"
)

// prove tries each patch to the standard library, since one may compile with a new Go and yet have no effect. It exits.
func prove() {
	check := func(works bool, what string) {
		if !works {
			must(errors.New("with this version of Go, it cannot " + what))
		}
	}
	a, began, woken, waiter := &agent{}, time.Now(), make(chan bool), make(chan uint64)
	go func() {
		id, _ := runtime.SteadyCaller()
		waiter <- id
		<-time.After(time.Hour)
		close(woken)
	}()
	id := <-waiter
	for !a.capture() || !slices.ContainsFunc(timers, func(t runtime.SteadyTimer) bool { return t.Waiter == id }) {
		check(time.Since(began) < 20*time.Second, "see who waits for a timer")
		time.Sleep(time.Millisecond)
	}
	sleeper := goroutines[slices.IndexFunc(goroutines, func(g runtime.SteadyGoroutine) bool { return g.ID == id })]
	check(begins(sleeper.State, parked...) && strings.Contains(stackOf(sleeper.Stack).place, ".prove."), "read a goroutine's state")

	a.setClocks(time.Hour, time.Hour)
	check(time.Since(began) >= time.Hour && time.Now().Unix()-began.Unix() >= 3600, "move the clock")
	select {
	case <-woken:
	case <-time.After(20 * time.Second):
		check(false, "fire a timer")
	}

	hook.Route = func(action, _ string) (string, error) { return "", errors.New("the proof refuses a " + action) }
	refuses := func(action string) func(any, error) {
		return func(_ any, err error) {
			check(strings.HasSuffix(fmt.Sprint(err), "refuses a "+action), "see each "+action)
		}
	}
	refuses("listen")(net.Listen("tcp", "127.0.0.1:0"))
	refuses("dial")(net.Dial("tcp", "localhost:0"))
	refuses("dial")(net.DialUDP("udp", nil, &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	refuses("lookup")(net.LookupHost("localhost"))
	refuses("lookup")(net.LookupIP("localhost"))

	_, err := os.Stat("/" + wire.Prove)
	check(err == nil, "redirect a path")
	os.Stdout.WriteString(wire.Proven)
	os.Exit(0)
}
