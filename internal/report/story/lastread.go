package story

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

const changesShown = 3

// covers reports whether a get or list would show an object. A nil read shows none.
func covers(read *history.Record, p place) bool {
	if read == nil {
		return false
	}
	asked := read.Request
	return p.cluster == read.Cluster && p.Resource == asked.Resource &&
		p.Namespace == cmp.Or(asked.Namespace, p.Namespace) && p.Name == cmp.Or(asked.Name, p.Name)
}

// bearsOnLastRead returns a function that reports whether a cause can explain what the test last read.
// Any cause can if the history does not show whose job that object is, as for one that was never made.
func (sc *scene) bearsOnLastRead() func(cause) bool {
	var family sets.Set[place]
	if sc.lastRead != nil {
		family = sc.family(placeOf(sc.lastRead))
	}
	return func(c cause) bool {
		r := sc.At(c.seq)
		switch {
		case family == nil, r.Mark != nil, c.rank <= rankTestRefused: // these ranks fail a test by themselves
			return true
		case r.Reconcile != nil:
			subject, known := sc.subjectOf(sc.runs[r.Seq])
			return !known || family.Has(subject)
		}
		return family.Has(placeOf(r))
	}
}

// family returns the objects that can affect one: those whose reconciles write it, their owners and children,
// and all that their reconciles use. It returns nil if no reconcile is known to be for any of them.
func (sc *scene) family(of place) sets.Set[place] {
	byUID := map[string]place{}
	for p := range sc.versions {
		byUID[sc.uidOf(p)] = p
	}
	above := reach([]place{of}, func(p place) (next []place) {
		for _, change := range sc.versions[p] {
			if in := sc.runOf(sc.WriterOf(change)); in != nil {
				subject, _ := sc.subjectOf(in)
				next = append(next, subject)
			}
		}
		for _, uid := range sc.ownerUIDs(p) {
			next = append(next, byUID[uid])
		}
		return next
	})
	if !slices.ContainsFunc(above.UnsortedList(), func(p place) bool { return len(sc.tasksFor[p]) > 0 }) {
		return nil
	}
	return reach(above.UnsortedList(), func(p place) []place {
		next := slices.Clone(sc.children[sc.uidOf(p)])
		for _, t := range sc.tasksFor[p] {
			for _, r := range sc.runsOf[t] {
				next = append(next, mapped(r.requests, placeOf)...)
			}
			for _, i := range sc.interests(lastOf(sc.runsOf[t])) {
				next = append(next, i.place)
			}
		}
		return next
	})
}

// reach returns some places, and all to which they lead.
func reach(todo []place, next func(place) []place) sets.Set[place] {
	found := sets.New[place]()
	for ; len(todo) > 0; todo = todo[1:] {
		if p := todo[0]; !found.Has(p) {
			found.Insert(p)
			todo = append(todo, next(p)...)
		}
	}
	return found
}

// lastChanges opens a story that has no cause. It tells what has become of the object that the test
// read last, or without a read, of the test's own object that an operator wrote last.
func (sc *scene) lastChanges() []line {
	about, which := sc.lastRead, "the test last read"
	if about == nil {
		about, which = sc.lastWord(), "the operator last wrote"
	}
	// A broken invariant names its own write.
	if about == nil || sc.lastMark(history.Violated, 0) != nil {
		return nil
	}
	changes := filter(sc.records, func(r *history.Record) bool { return r.Change != nil && covers(about, placeOf(r)) })
	fate := "whose last changes are:"
	if !sc.stores[about.Cluster] {
		fate = "whose changes the history does not have"
	} else if len(changes) == 0 {
		fate = "which nobody has written in this test"
	}
	lines := []line{{text: fmt.Sprintf("no cause was found; %s %s, %s", which, sc.Name(about.Request.Object), fate), link: about.Seq}}
	for _, change := range changes[max(0, len(changes)-changesShown):] {
		lines = append(lines, line{text: "  " + sc.Cause(change), link: cmp.Or(sc.WriterOf(change), change).Seq})
	}
	return lines
}

// lastWord returns an operator's last change to one of the test's objects after the test's last action, or nil.
func (sc *scene) lastWord() *history.Record {
	own := sc.writtenByTest()
	return findLast(sc.records, func(r *history.Record) bool {
		return len(own) > 0 && r.Seq > sc.action.Seq && has(r, history.Operator) && sc.changedSomething(r) && slices.Contains(own, placeOf(r))
	})
}
