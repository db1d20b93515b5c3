// Package goroutines tells which goroutines belong to an operator, and whether any of them has work.
package goroutines

import (
	"maps"
	"regexp"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/steadyenv/steadyenv/internal/base/caller"
)

// Group is the goroutines that descend from those run through it.
//
// Descendants inherit a profiler label, which a goroutine profile shows. A stack
// dump has each goroutine's state and parent, but no labels. So a group also
// remembers the ids of the ancestors that it has met.
type Group struct {
	// Owner is whatever the group's maker wants back from [Current].
	Owner   any
	label   string
	resting atomic.Pointer[resting]
}

// ID is the number that the runtime gives a goroutine.
type ID uint64

var known = struct {
	sync.Mutex
	serial  int
	byLabel map[string]*Group
	byID    map[ID]*Group
}{byLabel: map[string]*Group{}, byID: map[ID]*Group{}}

// NewGroup returns an empty group. Close it after use.
func NewGroup(owner any) *Group {
	known.Lock()
	defer known.Unlock()
	known.serial++
	g := &Group{Owner: owner, label: strconv.Itoa(known.serial)}
	known.byLabel[g.label] = g
	return g
}

// Close forgets the group.
func (g *Group) Close() {
	known.Lock()
	defer known.Unlock()
	delete(known.byLabel, g.label)
	maps.DeleteFunc(known.byID, func(_ ID, other *Group) bool { return other == g })
}

// Run calls fn, and makes the goroutines that fn starts members.
func (g *Group) Run(fn func()) { caller.Labelled(g.label, fn) }

// Mark notes that the calling goroutine is a member, which makes its children quick to recognise.
func (g *Group) Mark() {
	self := ID(caller.Goroutine())
	known.Lock()
	defer known.Unlock()
	if known.byLabel[g.label] != nil {
		known.byID[self] = g
	}
}

// profiled stands for the goroutines that have the same stack and the same label.
type profiled struct {
	group *Group // nil if they have no label of ours
	stack string
}

var (
	profiling    sync.Mutex
	labelPattern = regexp.MustCompile(`"` + caller.LabelKey + `":"([^"]+)"`)
)

func profile() (all []profiled) {
	profiling.Lock()
	defer profiling.Unlock()
	var text strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&text, 1) // a builder takes all
	known.Lock()
	defer known.Unlock()
	for record := range strings.SplitSeq(text.String(), "\n\n") {
		p := profiled{stack: record}
		if match := labelPattern.FindStringSubmatch(record); match != nil {
			p.group = known.byLabel[match[1]]
		}
		all = append(all, p)
	}
	return all
}

// HasStray reports whether a goroutine of the suite's own, which belongs to no group, is inside a function whose name contains one of the texts.
func HasStray(inside ...string) bool {
	return slices.ContainsFunc(profile(), func(p profiled) bool { return !labelPattern.MatchString(p.stack) && containsAny(p.stack, inside) })
}

// Current returns the owner of the calling goroutine's group, or nil. The
// profile has no ids, so the caller is recognised as the goroutine that is writing the profile.
func Current() any {
	for _, p := range profile() {
		if p.group != nil && strings.Contains(p.stack, "goroutines.profile") && strings.Contains(p.stack, "pprof.writeGoroutine") {
			return p.group.Owner
		}
	}
	return nil
}

var profileFrame = regexp.MustCompile(`(?m)^#\t0x\w+\t(\S+?)\+0x\w+\t+(.*)$`)

// Where returns, for each member that is inside a function whose name contains
// one of the texts, the innermost place that is not in Go's own library.
func (g *Group) Where(inside ...string) (places []string) {
	for _, p := range profile() {
		if p.group != g || !containsAny(p.stack, inside) {
			continue
		}
		for _, frame := range profileFrame.FindAllStringSubmatch(p.stack, -1) {
			if !isStandard(frame[1]) {
				places = append(places, frame[1]+" at "+frame[2])
				break
			}
		}
	}
	return places
}

func isStandard(function string) bool {
	first, _, _ := strings.Cut(function, "/")
	return slices.Contains([]string{"runtime", "internal", "net", "os", "crypto"}, first) ||
		hasAnyPrefix(function, []string{"runtime.", "sync.", "time.", "context.", "net.", "os.", "io.", "bufio.", "syscall."})
}

func containsAny(text string, parts []string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}

func hasAnyPrefix(text string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}
