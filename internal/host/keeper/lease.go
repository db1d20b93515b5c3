package keeper

import (
	"crypto/rand"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/gofrs/flock"

	"github.com/steadyenv/steadyenv/internal/host/filelock"
)

// The files in a group's directory through which the holder and the keeper talk.
const (
	holderFile = "holder"
	// leaseFile has the holder's id or 0, the seconds to stay without one, and a text that is new each time.
	leaseFile = "lease"
	// endingFile exists while the keeper decides to end the group.
	endingFile = "ending"
	// retiredFile has the group ended when its holder lets go.
	retiredFile = "retired"
)

// keeperScript counts the seconds since the holder was last seen. A suspended
// holder still holds, and one that is dead but not reaped does not.
//
// A taker writes the lease and then looks for "ending", and the script does the
// reverse, so that one of them always sees the other. It runs as two processes,
// and either ends the group if the other is killed. After seven days the
// servers' certificates have expired, so then it ends whoever holds it.
const keeperScript = `
dir=$1
holds() {
	[ "$1" != 0 ] && kill -0 "$1" && { [ ! -e "/proc/$1/stat" ] || [ -e "/proc/$1/root" ]; }
}
end() {
	rm -rf "$dir"
	kill -s KILL 0
}
(
	idle=0 age=0 last=
	while sleep 1 && read -r holder seconds token <"$dir/lease" && [ $((age += 1)) -lt 604800 ]; do
		if holds "$holder" || [ "$token" != "$last" ]; then
			idle=0 last=$token
		elif [ $((idle += 1)) -ge "$seconds" ]; then
			echo >"$dir/ending"
			read -r holder seconds token <"$dir/lease"
			[ "$token" = "$last" ] && break
			rm -f "$dir/ending"
		fi
	done
	end
)
end
`

// leaseWritten returns when a holder last wrote the lease, or zero for a group that is gone.
func (g *Group) leaseWritten() time.Time {
	info, err := os.Stat(g.path(leaseFile))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

func (g *Group) writeLease(holder int, keep time.Duration) error {
	return g.WriteFile(leaseFile, fmt.Appendf(nil, "%d %.0f %s\n", holder, math.Ceil(keep.Seconds()), rand.Text()))
}

func (g *Group) has(file string) bool {
	_, err := os.Stat(g.path(file))
	return err == nil
}

// lock makes the caller the holder, unless there is one.
func (g *Group) lock() bool {
	lock := flock.New(g.path(holderFile))
	if got, _ := lock.TryLock(); !got { // a group that is gone has no lock to take
		return false
	}
	g.held = lock
	return true
}

// Take makes the caller the holder of a group that is free. If the caller dies,
// the group stays for keep.
func (g *Group) Take(keep time.Duration) bool {
	if !g.lock() {
		return false
	}
	if g.RenewLease(keep) != nil || g.has(endingFile) || g.has(retiredFile) || !g.alive(keeperName) {
		_ = g.End() // if this fails, the group's keeper ends it
		return false
	}
	return true
}

// RenewLease has a group that the caller holds stay for keep if the caller dies.
func (g *Group) RenewLease(keep time.Duration) error { return g.writeLease(os.Getpid(), keep) }

// Release lets go of a group, which then stays for keep.
func (g *Group) Release(keep time.Duration) error {
	if keep <= 0 || g.has(retiredFile) || g.writeLease(0, keep) != nil {
		return g.End()
	}
	return g.held.Close()
}

// Retire ends a group now if nobody holds it, and else when its holder lets go.
func (g *Group) Retire() (ended bool, err error) {
	if g.lock() {
		return true, g.End()
	}
	if err := g.WriteFile(retiredFile, nil); g.has(leaseFile) {
		return false, err
	}
	return true, nil
}

// Status is what can be seen of a group without holding it.
type Status struct {
	// Holder is a process id, or 0.
	Holder int
	// Left is how long it stays if nobody takes it. If its holder has been killed, it is the most that it can be.
	Left time.Duration
}

// Status returns the group's present status.
func (g *Group) Status() (s Status) {
	text, _ := g.ReadFile(leaseFile) // a group that is gone has the zero status
	_, _ = fmt.Sscan(string(text), &s.Holder, (*int64)(&s.Left))
	s.Left *= time.Second
	if s.Holder == 0 {
		s.Left = max(0, s.Left-time.Since(g.leaseWritten()))
	} else if !filelock.Taken(g.path(holderFile)) {
		s.Holder = 0
	}
	return s
}
