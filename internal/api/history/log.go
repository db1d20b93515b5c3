package history

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A log forgets its oldest records when it has more than MaxRecords, or when
// their objects and texts take more than MaxBytes.
const (
	MaxRecords = 100_000
	MaxBytes   = 32 << 20
)

var latest atomic.Uint64

// Now returns the place of the latest record in the process. All later records have a greater one.
func Now() Seq { return Seq(latest.Load()) }

// Log is one cluster's history. It is safe for concurrent use.
type Log struct {
	cluster string

	mu        sync.Mutex
	records   []*Record
	bytes     int
	forgotten Seq
	changes   map[string]changeList // by resource
}

// changeList is the remembered changes of one resource, oldest first.
type changeList struct {
	changes   []*Change
	forgotten Revision
}

// NewLog returns an empty history of the named cluster.
func NewLog(cluster string) *Log { return &Log{cluster: cluster, changes: map[string]changeList{}} }

// Add gives r its place and its time, and the log's cluster unless it names another.
func (l *Log) Add(r Record) *Record {
	r.Cluster = cmp.Or(r.Cluster, l.cluster)
	l.mu.Lock()
	defer l.mu.Unlock()
	r.Seq, r.Time = Seq(latest.Add(1)), time.Now()
	l.records, l.bytes = append(l.records, &r), l.bytes+r.size()
	if c := r.Change; c != nil {
		list := l.changes[c.Resource]
		l.changes[c.Resource] = changeList{append(list.changes, c), list.forgotten}
	}
	for len(l.records) > MaxRecords || l.bytes > MaxBytes {
		l.forgetOldest()
	}
	return &r
}

// Mark adds a mark. actor is nil for one that is about the whole cluster.
func (l *Log) Mark(actor *Actor, kind MarkKind, text string) *Record {
	return l.Add(Record{Actor: actor, Mark: &Mark{Kind: kind, Text: text}})
}

func (l *Log) forgetOldest() {
	oldest := l.records[0]
	l.records[0] = nil
	l.records, l.bytes, l.forgotten = l.records[1:], l.bytes-oldest.size(), oldest.Seq
	if c := oldest.Change; c != nil {
		list := l.changes[c.Resource]
		list.changes[0] = nil
		l.changes[c.Resource] = changeList{list.changes[1:], c.Revision}
	}
}

func (r *Record) size() int {
	switch {
	case r.Change != nil:
		return len(r.Change.Before) + len(r.Change.After)
	case r.Request != nil:
		return len(r.Request.Body) + len(r.Request.Message)
	case r.Result != nil:
		return len(r.Result.Error)
	case r.Line != nil:
		return len(r.Line.Text)
	}
	return 0
}

// Since returns the records after a place, and whether the log still has all of them.
func (l *Log) Since(after Seq) (records []*Record, complete bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone((&Index{Records: l.records}).After(after)), after >= l.forgotten
}

// At returns the record at a place, or nil if the log lacks it.
func (l *Log) At(seq Seq) *Record {
	l.mu.Lock()
	defer l.mu.Unlock()
	return (&Index{Records: l.records}).At(seq)
}

// Changes returns a resource's changes after a revision, and whether the log still has all of them.
func (l *Log) Changes(resource string, after Revision) (changes []*Change, complete bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	list := l.changes[resource]
	first, _ := slices.BinarySearchFunc(list.changes, after+1, func(c *Change, r Revision) int { return cmp.Compare(c.Revision, r) })
	return slices.Clone(list.changes[first:]), after >= list.forgotten
}

// LastChange returns the revision of a resource's latest change, or 0.
func (l *Log) LastChange(resource string) Revision {
	l.mu.Lock()
	defer l.mu.Unlock()
	list := l.changes[resource]
	if len(list.changes) == 0 {
		return list.forgotten
	}
	return list.changes[len(list.changes)-1].Revision
}

// Merge is [Log.Since] for several logs, in their common order.
func Merge(after Seq, logs ...*Log) (records []*Record, complete bool) {
	complete = true
	for _, l := range logs {
		some, whole := l.Since(after)
		records, complete = append(records, some...), complete && whole
	}
	slices.SortFunc(records, func(a, b *Record) int { return cmp.Compare(a.Seq, b.Seq) })
	return records, complete
}

func compareSeq(r *Record, seq Seq) int { return cmp.Compare(r.Seq, seq) }
