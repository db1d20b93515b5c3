package story

import (
	"slices"
	"strings"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

// others knows what belongs to other tests on the same clusters: the objects and
// namespaces that they have created, and all that is owned by or made for those.
type others struct {
	*Story
	byOthers func(*history.Record) bool
	// theirs has the keys of their objects, and is false for a key that this test has written too.
	theirs map[string]bool
	uids   map[string]bool
}

func (s *Story) others(byOthers func(*history.Record) bool) *others {
	o := &others{Story: s, byOthers: byOthers, theirs: map[string]bool{}, uids: map[string]bool{}}
	if byOthers == nil {
		return o
	}
	writes := filter(s.Records, func(r *history.Record) bool { return has(r, history.Test) && isWrite(r) })
	for _, r := range writes {
		// The last test to create a name has it.
		if !byOthers(r) {
			o.theirs[keyOf(r.Request.Object)], o.theirs[r.Request.Namespace] = false, false
		} else if r.Request.Verb == "create" && r.Request.Accepted() {
			o.theirs[keyOf(r.Request.Object)] = true
		}
	}
	if !slices.ContainsFunc(writes, byOthers) {
		return o
	}
	for _, r := range s.Records {
		if r.Change == nil || !isCreation(r) {
			continue
		}
		object, key := s.Stored(r), keyOf(r.Change.Object)
		in := s.runOf(s.WriterOf(r))
		isOwned := slices.ContainsFunc(object.owners(), func(owner Object) bool { return o.uids[owner.text("uid")] })
		if _, known := o.theirs[key]; !known && (isOwned || in != nil && o.have(in.Record)) {
			o.theirs[key] = true
		}
		o.uids[object.text("metadata", "uid")] = o.haveKey(key)
	}
	return o
}

func (o *others) haveKey(key string) bool {
	key = strings.TrimPrefix(key, "/")
	namespace, _, _ := strings.Cut(key, "/")
	return o.theirs[key] || o.theirs[namespace]
}

func (o *others) have(r *history.Record) bool {
	switch {
	case o.byOthers == nil:
		return false
	case r.Mark != nil, r.Request != nil && has(r, history.Test):
		return o.byOthers(r)
	case r.Reconcile != nil:
		return o.haveKey(r.Reconcile.Key)
	case r.Result != nil:
		return o.runs[r.Result.Reconcile] != nil && o.have(o.runs[r.Result.Reconcile].Record)
	case r.Event != nil:
		return o.haveKey(keyOf(r.Event.Object))
	case r.Request != nil && o.runOf(r) != nil:
		return o.have(o.runOf(r).Record)
	case r.Request != nil, r.Change != nil:
		return o.haveKey(keyOf(placeOf(r).Object))
	}
	return false
}

// Concerns returns when the test first wrote, after any Reset, and a function that reports whether an object may be its own.
func (s *Story) Concerns(opts Options) (began time.Time, isOurs func(history.Object) bool) {
	others, sc := s.others(opts.ByOthers), s.scene(opts)
	if i := slices.IndexFunc(sc.records, isAction); i >= 0 && sc.records[i].Request != nil {
		began = sc.records[i].Request.Sent
	}
	return began, func(o history.Object) bool { return !others.haveKey(keyOf(o)) }
}
