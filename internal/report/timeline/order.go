package timeline

import (
	"cmp"
	"slices"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

// moment is a row's place: after a record, and among the rows there by rank.
type moment struct {
	after history.Seq
	rank  history.Revision
	time  time.Time
}

// putCausesFirst sorts and times the rows. A write is recorded with its answer, which can come after all that it has caused.
// So it goes to where it was sent, or behind the write that the server stored before it if that was sent later.
func (l *layout) putCausesFirst(rows []*row) {

	lastSent := map[string]history.Seq{} // by cluster
	for _, change := range l.Records {
		write := l.WriterOf(change)
		if write == nil || l.rows[write.Seq] == nil || l.ChangesOf(write)[0] != change {
			continue
		}
		lastSent[change.Cluster] = max(lastSent[change.Cluster], write.Request.Began)
		l.rows[write.Seq].at = moment{lastSent[change.Cluster], change.Change.Revision, change.Time}
	}
	// A change by an unknown client can also be recorded after its first event.
	for _, r := range rows {
		if r.Kind == "event" && len(r.Causes) > 0 {
			if cause := l.rows[r.Causes[0]]; cause != nil && cause.at.after > r.at.after {
				cause.at.after, cause.at.rank = r.at.after, r.at.rank-1
			}
		}
	}
	slices.SortStableFunc(rows, func(a, b *row) int {
		return cmp.Or(cmp.Compare(a.at.after, b.at.after), cmp.Compare(a.at.rank, b.at.rank))
	})
	for i := len(rows) - 2; i >= 0; i-- {
		if next := rows[i+1].at.time; next.Before(rows[i].at.time) {
			rows[i].at.time = next
		}
	}
	for _, r := range rows {
		r.Millis = r.at.time.Sub(rows[0].at.time).Milliseconds()
	}
}
