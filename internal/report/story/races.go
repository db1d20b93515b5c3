package story

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
)

func (s *Story) changedSomething(r *history.Record) bool {
	return isWrite(r) && r.Request.Stored && !s.changedNothing(r)
}

// lateWrite finds an operator's write that came after a Settle, when nothing in the history had asked for it.
func (sc *scene) lateWrite() (causes []cause) {
	for _, settled := range filter(sc.records, func(r *history.Record) bool { return isMark(r, history.Settled) }) {
		// The search covers all records, since another test's write or call can explain the operator's write too.
		next := sc.After(settled.Seq)
		i := slices.IndexFunc(next, func(r *history.Record) bool {
			return sc.changedSomething(r) && !has(r, history.Proxy) || r.Mark != nil && !isWait(r)
		})
		if i < 0 || next[i].Mark != nil || !has(next[i], history.Operator) ||
			!sc.isUncaused(next[i], next[:i]) || !slices.Contains(sc.records, next[i]) {
			continue
		}
		write := next[i]
		gist := fmt.Sprintf("%s wrote %s after Settle had returned", sc.doer(write), sc.Name(write.Request.Object))
		text := fmt.Sprintf("%s later it %s, and no event or timer had asked for that; if that code waits where Settle cannot see it, "+
			"declare the work with testhook.Busy", write.Time.Sub(settled.Time).Round(time.Millisecond), sc.Write(write))
		causes = append(causes, cause{gist, line{text: text}, rankLateWrite, write.Seq, "late"})
	}
	return causes
}

// isUncaused reports whether nothing has asked for a write, given the records between a Settle and that write.
func (sc *scene) isUncaused(write *history.Record, between []*history.Record) bool {
	if slices.ContainsFunc(between, func(r *history.Record) bool {
		return r.Change != nil && !facts.IsRoutineChange(r.Change) && sc.WriterOf(r) != write && sc.WriterOf(r) != nil
	}) {
		return false
	}
	in := sc.runOf(write)
	return in == nil || !slices.ContainsFunc(in.Reconcile.Triggers, func(seq history.Seq) bool {
		trigger := sc.At(seq)
		return trigger == nil || trigger.Event == nil || trigger.Event.Type != history.Generic
	})
}

// earlyRead finds a test that has looked at an object before the operator had finished with it.
func (sc *scene) earlyRead() []cause {
	read := sc.lastRead
	if read == nil || sc.action == nil || sc.lastMark(history.Settled, sc.action.Seq) != nil {
		return nil
	}
	write := findLast(sc.records, func(r *history.Record) bool {
		return sc.changedSomething(r) && !has(r, history.Test) && r.Request.Began >= read.Request.Began && covers(read, placeOf(r))
	})
	if write == nil {
		return nil
	}
	name := sc.Name(write.Request.Object)
	if status := sc.statusSeenBefore(write); status != nil {
		paths := mapped(mainFirst(sc.Fields(lastOf(sc.ChangesOf(status)))), func(f objdiff.Field) string { return f.Path })
		gist := fmt.Sprintf("%s reported %s before it wrote %s", sc.doer(status), enumerate(paths, 2, ", "), name)
		text := fmt.Sprintf("it %s; the test saw that and went on, and only afterwards it %s; a Settle would hide this order",
			sc.Write(status), sc.Write(write))
		return []cause{{gist: gist, line: line{text: text}, rank: rankEarlyStatus, seq: write.Seq}}
	}
	gist := fmt.Sprintf("the test read %s without a Settle", sc.Name(read.Request.Object))
	text := fmt.Sprintf("only afterwards %s %s", sc.doer(write), sc.Write(write))
	return []cause{{gist: gist, line: line{text: text}, rank: rankEarlyRead, seq: write.Seq}}
}

// statusSeenBefore returns the same actor's last write to another object's status that the test has read since its last action, or nil.
func (sc *scene) statusSeenBefore(write *history.Record) *history.Record {
	reads := filter(sc.records, func(r *history.Record) bool { return r.Seq > sc.action.Seq && has(r, history.Test) && isRead(r) })
	return findLast(sc.records, func(r *history.Record) bool {
		return r.Seq > sc.actionBegan() && r.Seq < write.Seq && r.Actor == write.Actor && isWrite(r) && len(sc.ChangesOf(r)) > 0 &&
			r.Request.Subresource == "status" && placeOf(r) != placeOf(write) &&
			slices.ContainsFunc(reads, func(read *history.Record) bool { return read.Seq > r.Request.Began && covers(read, placeOf(r)) })
	})
}

// overlap finds a test that has taken its next step while a reconcile was still carrying out the one before.
func (sc *scene) overlap() (causes []cause) {
	var previous *history.Record
	for _, r := range filter(sc.records, func(r *history.Record) bool { return has(r, history.Test) && (isRead(r) || isWrite(r)) }) {
		// Writes with no look between them are one step.
		afterLook := previous != nil && isRead(previous)
		previous = r
		if !afterLook || !sc.changedSomething(r) {
			continue
		}
		i := slices.IndexFunc(sc.After(r.Request.Began), func(w *history.Record) bool {
			return sc.changedSomething(w) && sc.runOf(w) != nil && w.Request.Began >= r.Request.Began
		})
		if i < 0 {
			continue
		}
		write := sc.After(r.Request.Began)[i]
		if in := sc.runOf(write); in.Seq > sc.since && in.Seq <= r.Request.Began && sc.runsOf[in.task()] != nil {
			gist := fmt.Sprintf("the test went on while %s was still at work on the step before", in)
			text := fmt.Sprintf("the test %s, and then that reconcile %s; a Settle before that line keeps them apart", sc.Write(r), sc.Write(write))
			causes = append(causes, cause{gist, line{text: text}, rankOverlap, r.Seq, "overlap"})
		}
	}
	return causes
}

// staleRead returns a reconcile's first cached read that lacked a write which
// its own operator or the test had finished, and that write.
func (s *Story) staleRead(r *run) (read, missed *history.Record) {
	for _, read := range r.requests {
		if !read.Request.Cached {
			continue
		}
		if missed := s.missedBy(read, r); missed != nil {
			return read, missed
		}
	}
	return nil, nil
}

func (s *Story) missedBy(read *history.Record, r *run) *history.Record {
	got := read.Request
	finished := func(change *history.Record) bool {
		write := s.WriterOf(change)
		return write != nil && write.Seq <= max(got.Began, r.Seq) && (write.Actor == r.Actor || has(write, history.Test))
	}
	if got.Verb == "get" {
		versions := s.versions[placeOf(read)]
		change := findLast(versions, finished)
		switch {
		case change == nil:
		case got.Accepted() && got.Revision != 0 && change.Change.Revision > got.Revision:
			return s.WriterOf(change)
		case got.Code == http.StatusNotFound && !slices.ContainsFunc(versions, func(c *history.Record) bool { return c.Seq >= change.Seq && isDeletion(c) }):
			return s.WriterOf(change)
		}
		return nil
	}
	// A list has a selector that we do not know. So it counts only if it lacks what the
	// reconcile before has created, and this one then creates the like of it again.
	if r.previous == nil {
		return nil
	}
	return findLast(r.previous.requests, func(earlier *history.Record) bool {
		w := earlier.Request
		return w.Verb == "create" && w.Stored && w.Resource == got.Resource && w.Revision > got.Revision && !isDeletion(s.lastChangeBefore(placeOf(earlier), read.Seq)) &&
			slices.ContainsFunc(r.requests, func(again *history.Record) bool {
				return again.Seq > read.Seq && again.Request.Verb == "create" && again.Request.Resource == w.Resource && again.Request.Source == w.Source
			})
	})
}

func (s *Story) lastChangeBefore(p place, seq history.Seq) *history.Record {
	return findLast(s.versions[p], func(c *history.Record) bool { return c.Seq < seq })
}

// staleReads finds the reconciles that have acted on an outdated read. Most such reads end in a Conflict, and do no harm.
func (sc *scene) staleReads() (causes []cause) {
	for _, record := range filter(sc.records, func(r *history.Record) bool { return r.Reconcile != nil }) {
		r := sc.runs[record.Seq]
		read, missed := sc.staleRead(r)
		if read == nil {
			continue
		}
		deeds := filter(r.requests, func(w *history.Record) bool { return w.Seq > read.Seq && sc.changedSomething(w) })
		c := cause{rank: rankStaleDeed, seq: r.Seq, like: "stale"}
		author := sc.doer(missed)
		if author == r.String() {
			author = "it had"
		}
		c.gist = fmt.Sprintf("%s read an outdated version of %s from its cache", r, sc.Name(read.Request.Object))
		c.text = fmt.Sprintf("the cache did not yet show that %s %s", author, sc.Write(missed))
		// An outdated read does most harm when the reconcile then repeats a create or a deletion.
		again := findLast(deeds, func(w *history.Record) bool {
			return w.Request.Verb == "delete" || w.Request.Verb == "create" && (w.Request.GenerateName != "" || sc.runOf(missed) != nil && createsTheLike(sc.runOf(missed), w))
		})
		switch {
		case again != nil:
			c.text += "; so it " + sc.Write(again)
			if again.Request.Verb == "create" && again.Request.Resource == missed.Request.Resource && sc.exists(placeOf(again)) && sc.exists(placeOf(missed)) {
				c.rank = rankDuplicate
			}
		case len(deeds) > 0:
			c.text, c.rank = c.text+"; then it "+sc.Write(deeds[0]), rankStaleWrite
		case r == lastOf(sc.runsOf[r.task()]):
			c.text += "; no reconcile has followed"
		default:
			continue
		}
		causes = append(causes, c)
	}
	return causes
}

func createsTheLike(r *run, create *history.Record) bool {
	return slices.ContainsFunc(r.requests, func(w *history.Record) bool {
		return w.Request.Verb == "create" && w.Request.Stored && w.Request.Resource == create.Request.Resource
	})
}
