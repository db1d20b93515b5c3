package story

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
)

// interest is why a reconcile should hear of an object's changes.
type interest struct {
	place
	// own is set for its subject and its children. Of other objects, only the test's changes count.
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
		if isGone || !sc.isLive(r.Record) || r.result == nil || r.result.Result.Error != "" {
			continue
		}
		for _, same := range groupBy(sc.interests(r), func(i interest) place { return i.place }) {
			missed := sc.missed(r, same[0])
			if len(missed) == 0 {
				continue
			}
			last := lastOf(missed)
			c := cause{rank: rankUnheard, seq: last.Seq, like: "unheard " + last.Change.Resource}
			if !same[0].own && slices.ContainsFunc(sc.eventsOf(last), isHeard) {
				c.rank = rankUnheardElsewhere
			}
			c.text = fmt.Sprintf("%s after the last reconcile of %s, but %s", sc.changes(missed), r, sc.whyUnheard(r.worker(), last))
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
	fields := objdiff.Changes(s.Replaced(first), s.Stored(last))
	return fmt.Sprintf("%s changed %s%s", s.doer(s.WriterOf(last)), s.Name(last.Change.Object), inBrackets(Summarize(fields)))
}

func (s *Story) whyUnheard(w worker, change *history.Record) string {
	events, resource := s.eventsTo(w, change), change.Change.Resource
	switch {
	case slices.ContainsFunc(events, func(e *history.Record) bool { return e.Event.Outcome == history.Filtered }):
		return "a predicate of " + w.controller + " dropped the event"
	case len(events) > 0:
		return fmt.Sprintf("the handler of %s found no key for the event; %s", w.controller, ownersOf(s.lastSeen(change)))
	case slices.ContainsFunc(s.Records, func(r *history.Record) bool {
		return r.Event != nil && r.Event.Resource == resource && worker{r.Actor, r.Event.Controller} == w
	}):
		return fmt.Sprintf("the watch of %s has not delivered the event: the cache's selector leaves the object out, or the watch is held up", w.controller)
	}
	return fmt.Sprintf("%s does not watch %s", w.controller, resource)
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
	if sc.action == nil || !slices.ContainsFunc(sc.Records, sc.isLive) {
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
			c.text = sc.Cause(change) + ", but " + sc.whyUnheard(worker{event.Actor, event.Event.Controller}, change)
		case isLast && !slices.ContainsFunc(sc.Records, func(r *history.Record) bool { return sc.isLive(r) && mayHear(r, p.Resource) }):
			c.text = sc.Cause(change) + ", but no controller watches " + p.Resource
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

// unwatchedByProcesses is [scene.unheardByRuns] for an operator in another process, of which we see only the requests.
func (sc *scene) unwatchedByProcesses() (causes []cause) {
	for _, all := range groupBy(filter(sc.Records, sc.isLive), func(r *history.Record) *history.Actor { return r.Actor }) {
		if slices.ContainsFunc(all, func(r *history.Record) bool { return r.Reconcile != nil }) ||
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
				text := fmt.Sprintf("%s, but %s, which made it, does not watch %s", sc.Cause(last), actor.Name, p.Resource)
				causes = append(causes, cause{line{text: text}, rankUnheard, last.Seq, "unheard " + p.Resource})
			}
		}
	}
	return causes
}
