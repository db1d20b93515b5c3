package history

import (
	"cmp"
	"net/http"
	"slices"
	"time"
)

// Index tells which records belong together. It does not change after [NewIndex].
type Index struct {
	// Records are those that the index was made of, in their order.
	Records []*Record

	byRevision map[revisionIn]*Record
	writers    map[*Record]*Record
	changes    map[*Record][]*Record
}

type revisionIn struct {
	cluster  string
	revision Revision
}

type objectIn struct {
	cluster string
	Object
}

// NewIndex takes records in their order, and finds the write behind each change.
func NewIndex(records []*Record) *Index {
	x := &Index{Records: records, byRevision: map[revisionIn]*Record{}, writers: map[*Record]*Record{}, changes: map[*Record][]*Record{}}
	deletions := map[objectIn][]*Record{}
	for _, r := range records {
		if c := r.Change; c != nil {
			x.byRevision[revisionIn{r.Cluster, c.Revision}] = r
			if len(c.After) == 0 {
				deletions[objectIn{r.Cluster, c.Object}] = append(deletions[objectIn{r.Cluster, c.Object}], r)
			}
		}
	}
	// A write with no precondition may have changed nothing, and been answered with a concurrent one's revision.
	var sure, unsure, sweeps []*Record
	for _, r := range records {
		switch w := r.Request; {
		case w == nil || !w.Stored:
		case w.Expected == 0 && (w.Verb == "patch" || w.Verb == "update") && w.Code != http.StatusCreated:
			unsure = append(unsure, r)
		default:
			sure = append(sure, r)
		}
	}
	for _, r := range append(sure, unsure...) {
		w := r.Request
		if w.Revision == 0 && !w.Removed {
			sweeps = append(sweeps, r)
		}
		if w.Revision != w.Expected {
			x.attribute(r, x.ChangeAt(r.Cluster, w.Revision))
		}
		// The answer to a removal need not have the removal's revision.
		candidates := deletions[objectIn{r.Cluster, w.Object}]
		if i := slices.IndexFunc(candidates, func(c *Record) bool { return c.Seq > w.Began }); w.Removed && i >= 0 {
			x.attribute(r, candidates[i])
		}
	}
	for _, r := range sweeps {
		x.attributeSweep(r)
	}
	return x
}

// attribute credits a change to a write, unless the change was there before the write began or another write has it already. A write
// that changes nothing is answered with the revision of the write before it.
func (x *Index) attribute(write, change *Record) {
	if change != nil && change.Seq > write.Request.Began && x.writers[change] == nil {
		x.writers[change], x.changes[write] = write, append(x.changes[write], change)
	}
}

// changeLag is how long after a write's answer its changes may be recorded.
const changeLag = time.Second

// attributeSweep handles a write whose answer has no revision, such as a binding or a deletecollection. The write is credited with the
// changes to its objects that were recorded around the same time, and that no other write has made.
func (x *Index) attributeSweep(sweep *Record) {
	w := sweep.Request
	for _, r := range x.After(w.Began) {
		if r.Time.Sub(sweep.Time) > changeLag || w.Name != "" && len(x.changes[sweep]) > 0 {
			return
		}
		c := r.Change
		if c != nil && r.Cluster == sweep.Cluster && len(c.Before) > 0 && c.Object == (Object{w.Resource, cmp.Or(w.Namespace, c.Namespace), cmp.Or(w.Name, c.Name)}) {
			x.attribute(sweep, r)
		}
	}
}

// At returns the record at a place, or nil if the index lacks it.
func (x *Index) At(seq Seq) *Record {
	if i, found := slices.BinarySearchFunc(x.Records, seq, compareSeq); found {
		return x.Records[i]
	}
	return nil
}

// After returns the records that follow a place.
func (x *Index) After(seq Seq) []*Record {
	first, _ := slices.BinarySearchFunc(x.Records, seq+1, compareSeq)
	return x.Records[first:]
}

// Until returns the records up to a place, with the one at that place.
func (x *Index) Until(seq Seq) []*Record { return x.Records[:len(x.Records)-len(x.After(seq))] }

// ChangeAt returns the change that has a revision in a cluster, or nil.
func (x *Index) ChangeAt(cluster string, revision Revision) *Record {
	return x.byRevision[revisionIn{cluster, revision}]
}

// WriterOf returns the request that has made a change. It is nil for a change of
// the API server's own, of a Reset, or of a client that has no tap.
func (x *Index) WriterOf(change *Record) *Record { return x.writers[change] }

// ChangesOf returns what a write has stored. A write that was refused, or has changed nothing, has none.
func (x *Index) ChangesOf(write *Record) []*Record { return x.changes[write] }
