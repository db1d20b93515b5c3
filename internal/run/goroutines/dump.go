package goroutines

import (
	"runtime"
	"strconv"
	"strings"
)

// goroutine is one record of a stack dump.
type goroutine struct {
	id    ID
	state string
	stack string
}

// parse reads a record that begins like "goroutine 7 [chan receive, 2 minutes]:".
func parse(record string) goroutine {
	header, stack, _ := strings.Cut(record, "\n")
	number, rest, _ := strings.Cut(strings.TrimPrefix(header, "goroutine "), " ")
	n, _ := strconv.ParseUint(number, 10, 64) // 0 is no goroutine's
	_, state, _ := strings.Cut(rest, "[")
	return goroutine{ID(n), state, stack}
}

// starters only run the function that they are given in a goroutine.
var starters = []string{"runtime.goexit", "sync.(*WaitGroup).Go.", module + "internal/base/catch."}

// origin returns the function that the goroutine was started with, and its parent.
func (g goroutine) origin() (function string, parent ID) {
	frames, creation, _ := strings.Cut(g.stack, "\ncreated by ")
	creation, _, _ = strings.Cut(creation, "\n")
	_, number, _ := strings.Cut(creation, " in goroutine ")
	n, _ := strconv.ParseUint(number, 10, 64) // the runtime's own have no parent
	for line := range strings.Lines(frames) {
		if i := strings.LastIndexByte(line, '('); i > 0 && line[0] != '\t' && !hasAnyPrefix(line, starters) {
			function = line[:i]
		}
	}
	return function, ID(n)
}

func (g goroutine) has(parts ...string) bool { return containsAny(g.stack, parts) }
func (g goroutine) is(states ...string) bool { return hasAnyPrefix(g.state, states) }

// dumpBuffer grows to the size of the largest dump, so that the next needs one attempt. It is guarded by memory's lock.
var dumpBuffer = make([]byte, 64<<10)

// dump returns every goroutine but the caller. It stops the world for some microseconds a goroutine.
func dump() map[ID]goroutine {
	n := runtime.Stack(dumpBuffer, true)
	for ; n == len(dumpBuffer); n = runtime.Stack(dumpBuffer, true) {
		dumpBuffer = make([]byte, 4*n)
	}
	_, others, _ := strings.Cut(string(dumpBuffer[:n]), "\n\n")
	all := make(map[ID]goroutine, runtime.NumGoroutine())
	for record := range strings.SplitSeq(others, "\n\n") {
		g := parse(record)
		all[g.id] = g
	}
	return all
}
