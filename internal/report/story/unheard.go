package story

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
)

// interest is an object whose changes should cause a reconcile.
type interest struct {
	place
	// own is set for the reconcile's subject and its children. Of any other object, only the test's changes count.
	own bool
	// seen is the version that it has read, or 0.
	seen history.Revision
}

func (sc *scene) interests(r *run) (interests []interest) {
	subject, known := sc.subjectOf(r)
	own := sc.madeBy(r.task())
	if known {
		own = slices.Concat([]place{subject}, own, sc.children[sc.uidOf(subject)])
	}
	for _, read := range slices.Backward(filter(r.requests, isRead)) {
		w := read.Request
		if w.Verb == "get" {
			interests = append(interests, interest{placeOf(read), w.Code == http.StatusNotFound || slices.Contains(own, placeOf(read)), w.Revision})
			continue
		}
		for _, p := range sc.changed {
			if p.cluster == read.Cluster && p.Resource == w.Resource && (w.Namespace == "" || p.Namespace == w.Namespace) && !slices.Contains(own, p) {
				interests = append(interests, interest{place: p})
			}
		}
	}
	for _, p := range own {
		interests = append(interests, interest{place: p, own: true})
	}
	return interests
}

// unheardByRuns finds the changes after a task's last reconcile that should have caused another.
func (sc *scene) unheardByRuns() (causes []cause) {
	for _, r := range sc.lastRuns {
		subject, _ := sc.subjectOf(r)
		isGone := isDeletion(sc.lastChange(subject)) && sc.lastChange(subject).Seq < r.Seq
		if isGone || !sc.isLive(r.Record) || !sc.ShowsEvents(r.Actor) || r.result == nil || r.result.Result.Error != "" {
			continue
		}
		for _, wanted := range firstOfEach(sc.interests(r), func(i interest) place { return i.place }) {
			missed := sc.missed(r, wanted)
			if len(missed) == 0 {
				continue
			}
			last := lastOf(missed)
			c := cause{rank: rankUnheard, seq: last.Seq, like: "unheard " + last.Change.Resource}
			if !wanted.own && slices.ContainsFunc(sc.eventsOf(last), isHeard) {
				c.rank = rankUnheardElsewhere
			}
			c.gist, c.line = sc.whyUnheard(r.worker(), last, fmt.Sprintf("%s after the last reconcile of %s", sc.changes(missed), r))
			causes = append(causes, c)
		}
	}
	return causes
}

func isHeard(event *history.Record) bool {
	return event.Event.Outcome == history.Enqueued || event.Event.Outcome == history.Delivered
}

// missed returns the changes of an object that a reconcile has not seen, and that its controller has neither made nor heard of.
func (sc *scene) missed(r *run, i interest) (missed []*history.Record) {
	for _, change := range sc.versions[i.place] {
		write := sc.WriterOf(change)
		switch in := sc.runOf(write); {
		case change.Seq <= sc.since, write == nil, change.Change.Revision <= i.seen, i.seen == 0 && min(change.Seq, write.Seq) < r.Seq:
		case slices.ContainsFunc(sc.eventsTo(r.worker(), change), isHeard):
			missed = nil
		case in != nil && in.worker() == r.worker(), in == nil && write.Actor == r.Actor:
		case i.own || has(write, history.Test):
			missed = append(missed, change)
		}
	}
	return missed
}

func (s *Story) eventsTo(w worker, change *history.Record) []*history.Record {
	return filter(s.eventsOf(change), func(e *history.Record) bool { return e.Actor == w.actor && e.Event.Controller == w.controller })
}

// changes sums up the successive changes of one object.
func (s *Story) changes(changes []*history.Record) string {
	first, last := changes[0], lastOf(changes)
	if len(changes) == 1 || isDeletion(last) || isCreation(first) {
		return s.Cause(last)
	}
	fields := objdiff.Changes(s.replaced(first), s.Stored(last))
	return fmt.Sprintf("%s changed %s%s", s.doer(s.WriterOf(last)), s.Name(last.Change.Object), inBrackets(summarize(fields)))
}

// whyUnheard says why a controller has not taken up a change. what tells the change, and begins the evidence.
func (s *Story) whyUnheard(w worker, change *history.Record, what string) (gist string, evidence line) {
	events, resource, name := s.eventsTo(w, change), change.Change.Resource, s.Name(change.Change.Object)
	switch {
	case slices.ContainsFunc(events, func(e *history.Record) bool { return e.Event.Outcome == history.Filtered }):
		return fmt.Sprintf("a predicate of %s dropped the event for %s", w.controller, name), line{text: what}
	case len(events) > 0:
		if read := s.failedReadOfHandler(change, lastOf(events)); read != nil {
			gist = fmt.Sprintf("the handler of %s could not %s %s", w.controller, read.Request.Verb, read.Request.Resource)
			return gist, line{text: what + ", and the handler found no key for that", quote: read.Request.Message}
		}
		// What the test has made and nobody owns is looked up by a map function, for which owners play no part.
		if object := s.lastSeen(change); len(object.owners()) > 0 || has(s.WriterOf(s.versions[placeOf(change)][0]), history.Operator) {
			what += "; " + ownersOf(object)
		}
		return fmt.Sprintf("the handler of %s found no key for %s", w.controller, name), line{text: what}
	case slices.ContainsFunc(s.Records, func(r *history.Record) bool {
		return r.Event != nil && r.Event.Resource == resource && worker{r.Actor, r.Event.Controller} == w
	}):
		what += "; the cache's selector leaves the object out, or the watch is held up"
		return fmt.Sprintf("the watch of %s has not delivered %s", w.controller, name), line{text: what}
	}
	return fmt.Sprintf("%s does not watch %s", w.controller, resource), line{text: what}
}

// failedReadOfHandler returns a cached read that has failed outside any reconcile, between a change's write and its event, or nil.
func (s *Story) failedReadOfHandler(change, event *history.Record) *history.Record {
	began := change.Seq
	if write := s.WriterOf(change); write != nil {
		began = write.Request.Began
	}
	return findLast(s.After(began), func(r *history.Record) bool {
		return r.Seq < event.Seq && r.Actor == event.Actor && isRead(r) && r.Request.Cached && r.Request.Code == 0 && s.runOf(r) == nil
	})
}

func ownersOf(object Object) string {
	var names []string
	for _, owner := range object.owners() {
		name := owner.text("kind") + " " + owner.text("name") + " of " + owner.text("apiVersion")
		if owner["controller"] != true {
			name += " (not as its controller)"
		}
		names = append(names, name)
	}
	if len(names) == 0 {
		return "it has no owner reference"
	}
	return "it is owned by " + strings.Join(names, " and ")
}

// unheardActions finds the test's writes that no controller has ever taken up.
func (sc *scene) unheardActions() (causes []cause) {
	// A request, a log line and the end of a reconcile can all come after their operator has stopped.
	isRunning := func(r *history.Record) bool {
		return sc.isLive(r) && (isMark(r, history.Started) || r.Reconcile != nil && (sc.stopped[r.Actor] == 0 || sc.replicas[r.Actor] > 0))
	}
	if sc.action == nil || !slices.ContainsFunc(sc.Records, isRunning) {
		return nil
	}
	nothingFollowed := !slices.ContainsFunc(sc.records, func(r *history.Record) bool {
		return r.Seq > sc.actionBegan() && has(r, history.Operator) && (r.Reconcile != nil || isWrite(r))
	})
	for _, p := range sc.writtenByTest() {
		change := findLast(sc.versions[p], func(c *history.Record) bool { return has(sc.WriterOf(c), history.Test) })
		if change == nil || slices.ContainsFunc(sc.eventsOf(change), isHeard) {
			continue
		}
		isLast := nothingFollowed && sc.WriterOf(change) == sc.action
		c := cause{rank: rankUnheardElsewhere, seq: change.Seq, like: "unheard " + p.Resource}
		if isLast {
			c.rank = rankUnheard
		}
		switch event := lastOf(sc.eventsOf(change)); {
		case event != nil && (isLast || event.Event.Outcome == history.Filtered):
			c.gist, c.line = sc.whyUnheard(worker{event.Actor, event.Event.Controller}, change, sc.Cause(change))
		case isLast && !slices.ContainsFunc(sc.Records, func(r *history.Record) bool { return sc.isLive(r) && mayHear(r, p.Resource) }):
			c.gist, c.text = "no controller watches "+p.Resource, sc.Cause(change)
		default:
			continue
		}
		causes = append(causes, c)
	}
	return causes
}

// mayHear reports whether a record shows that its actor watches a resource.
func mayHear(r *history.Record, resource string) bool {
	return r.Request != nil && r.Request.Verb == "watch" && r.Request.Resource == resource
}

// unwatchedByProcesses is [scene.unheardByRuns] for an operator in another process, whose events we do not see.
func (sc *scene) unwatchedByProcesses() (causes []cause) {
	for _, all := range groupBy(filter(sc.Records, sc.isLive), func(r *history.Record) *history.Actor { return r.Actor }) {
		if sc.ShowsEvents(all[0].Actor) ||
			!slices.ContainsFunc(all, func(r *history.Record) bool { return r.Request != nil && r.Request.Verb == "watch" }) {
			continue
		}
		actor, lastWrite := all[0].Actor, findLast(all, isWrite)
		for _, p := range sc.changed {
			maker, last := sc.WriterOf(sc.versions[p][0]), sc.lastChange(p)
			if write := sc.WriterOf(last); maker == nil || maker.Actor != actor || write == nil || write.Actor == actor || lastWrite == nil || last.Seq < lastWrite.Seq {
				continue
			}
			if !slices.ContainsFunc(all, func(r *history.Record) bool { return mayHear(r, p.Resource) }) {
				gist, text := actor.Name+" does not watch "+p.Resource, fmt.Sprintf("%s, which %s had made", sc.Cause(last), actor.Name)
				causes = append(causes, cause{gist, line{text: text}, rankUnheard, last.Seq, "unheard " + p.Resource})
			}
		}
	}
	return causes
}
