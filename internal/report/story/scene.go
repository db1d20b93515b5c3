package story

import (
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
)

// scene is the part of a story that concerns one test.
type scene struct {
	*Story
	since history.Seq
	// records are the test's, from since on.
	records []*history.Record
	// action is the last thing that the test has done, or nil.
	action *history.Record
	// lastRead is the test's last read if that came after its action, and so is what it has most likely failed on.
	lastRead *history.Record
	// failures are those in the background.
	failures []string
	// runsOf has the reconciles of each task, and lastRuns the last of each, by their order. Both include those before the test.
	runsOf   map[task][]*run
	lastRuns []*run
	tasksFor map[place][]task // by their subjects
	// changed has the objects that changed during the test, and children those of them that name each UID as an owner.
	changed  []place
	children map[string][]place
	// stopped has the place of each actor's last stop.
	stopped map[*history.Actor]history.Seq
	// replicas has each actor's starts, less its stops.
	replicas map[*history.Actor]int
}

// isLive reports whether a record is of an operator that has not stopped since.
func (sc *scene) isLive(r *history.Record) bool {
	return has(r, history.Operator) && r.Seq > sc.stopped[r.Actor]
}

// lastMark returns the test's last mark of a kind after a place, or nil.
func (sc *scene) lastMark(kind history.MarkKind, after history.Seq) *history.Record {
	return findLast(sc.records, func(r *history.Record) bool { return r.Seq > after && isMark(r, kind) })
}

func (s *Story) scene(opts Options) *scene {
	others := s.others(opts.ByOthers)
	if end := cleanUp(filter(s.After(opts.Since), func(r *history.Record) bool { return !others.have(r) })); end != 0 {
		s = arrange(s.Until(end), s.Hider, s.decoded)
	}
	sc := &scene{
		Story: s, since: opts.Since, failures: opts.Failures, runsOf: map[task][]*run{},
		tasksFor: map[place][]task{}, children: map[string][]place{}, stopped: map[*history.Actor]history.Seq{}, replicas: map[*history.Actor]int{},
	}
	resets := map[string]history.Revision{}
	for _, r := range s.Records {
		if isMark(r, history.Stopped) {
			sc.stopped[r.Actor] = r.Seq
			sc.replicas[r.Actor]--
		} else if isMark(r, history.Started) {
			sc.replicas[r.Actor]++
		}
		if isMark(r, history.ResetEnded) {
			sc.since, resets[r.Cluster] = max(sc.since, r.Seq), r.Mark.Revision
		}
	}
	for _, r := range s.Records {
		if others.have(r) || r.Change != nil && r.Change.Revision <= resets[r.Cluster] {
			continue
		}
		if in := s.runs[r.Seq]; in != nil && (r.Seq > sc.since || sc.isLive(r)) {
			sc.runsOf[in.task()], sc.lastRuns = append(sc.runsOf[in.task()], in), append(sc.lastRuns, in)
		}
		if r.Seq <= sc.since {
			continue
		}
		sc.records = append(sc.records, r)
		if r.Change != nil && s.lastChange(placeOf(r)) == r && !facts.IsRoutineChange(r.Change) {
			sc.changed = append(sc.changed, placeOf(r))
			for _, uid := range s.ownerUIDs(placeOf(r)) {
				sc.children[uid] = append(sc.children[uid], placeOf(r))
			}
		}
	}
	sc.lastRuns = filter(sc.lastRuns, func(r *run) bool { return lastOf(sc.runsOf[r.task()]) == r })
	for _, r := range sc.lastRuns {
		if subject, known := s.subjectOf(r); known {
			sc.tasksFor[subject] = append(sc.tasksFor[subject], r.task())
		}
	}
	sc.action = findLast(sc.records, isAction)
	if last := findLast(sc.records, func(r *history.Record) bool { return r == sc.action || has(r, history.Test) && isRead(r) }); last != sc.action {
		sc.lastRead = last
	}
	own := *s
	own.namesClusters = spansClusters(sc.records)
	sc.Story = &own
	return sc
}

func isAction(r *history.Record) bool {
	return has(r, history.Test) && isWrite(r) || isMark(r, history.Step) || isMark(r, history.Call) && !isWait(r) && !isReset(r)
}

func isReset(r *history.Record) bool { return isMark(r, history.Call) && r.Mark.Text == "resetting" }

func isFastForward(r *history.Record) bool {
	return isMark(r, history.Call) && strings.HasPrefix(r.Mark.Text, "fast-forwarding")
}

// cleanUp returns the last place before a failed test's deferred deletions and Resets, or 0. A deletion or Reset counts as deferred if
// the test has neither read nor waited after it, since the test cannot have failed by it then.
func cleanUp(records []*history.Record) (end history.Seq) {
	for _, r := range slices.Backward(records) {
		switch {
		case isReset(r), isMark(r, history.Call) && strings.HasPrefix(r.Mark.Text, "deleting namespace"):
			end = r.Seq - 1
		case isMark(r, history.Call), has(r, history.Test) && isRead(r):
			return end
		case !has(r, history.Test) || !isWrite(r):
		case strings.HasPrefix(r.Request.Verb, "delete") && r.Request.Accepted():
			end = r.Request.Began
		default:
			return end
		}
	}
	return 0 // the test has done nothing but delete, so those deletions are its actions
}

// writtenByTest returns the test's objects, the one that it wrote last first.
func (sc *scene) writtenByTest() []place {
	writes := filter(sc.records, func(r *history.Record) bool { return has(r, history.Test) && isWrite(r) && r.Request.Accepted() })
	slices.Reverse(writes)
	return distinct(mapped(writes, placeOf))
}

// madeBy returns the objects that a task's reconciles have created.
func (sc *scene) madeBy(t task) (places []place) {
	for _, r := range sc.runsOf[t] {
		for _, write := range filter(r.requests, isWrite) {
			if slices.ContainsFunc(sc.ChangesOf(write), isCreation) {
				places = append(places, placeOf(write))
			}
		}
	}
	return places
}

// uidOf returns the UID that an object has, or last had.
func (s *Story) uidOf(p place) string { return s.latest(p).text("metadata", "uid") }

func (s *Story) exists(p place) bool { return s.lastChange(p) != nil && !isDeletion(s.lastChange(p)) }
