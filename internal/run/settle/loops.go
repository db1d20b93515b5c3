package settle

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// One object that is written this often, for this long, is in a loop.
const (
	loopWrites = 400
	loopTime   = 2 * time.Second
)

// ErrLoop is the cause when operators keep writing.
var ErrLoop = errors.New("a write loop")

type objectID struct {
	cluster string
	history.Object
}

// writeCounts counts the writes that have changed something since a wait began.
type writeCounts struct {
	counted history.Seq
	at      time.Time
	actors  []*writeCount
	// progress counts the writes that may let a waiting key go on, and progressed is the time of the last.
	progress   int
	progressed time.Time
}

// writeCount counts the writes of one actor.
type writeCount struct {
	actor    *history.Actor
	total    int
	byObject map[objectID]objectCount
	most     int             // the most writes that one object has had
	busiest  *history.Record // the last write to that object
}

type objectCount struct {
	writes int
	last   history.Revision
}

func (s *session) histories() (logs []*history.Log) {
	for _, c := range s.clusters {
		logs = append(logs, c.History())
	}
	return logs
}

func (s *session) countWrites() {
	records, _ := history.Merge(s.writes.counted, s.histories()...) // a loop shows in what is left
	s.writes.follow(records)
}

func (w *writeCounts) follow(records []*history.Record) {
	w.at = time.Now()
	for _, r := range records {
		w.counted = r.Seq
		if r.Request != nil && r.Request.IsWrite() && r.Request.Stored && r.Actor.Role != history.Test {
			// An event is no progress, and neither is an object that is written without end, as for a time stamp.
			if n := w.of(r.Actor).add(r); n > 0 && n < loopWrites/2 && !facts.IsEvent(r.Request.Object) {
				w.progress, w.progressed = w.progress+1, r.Time
			}
		}
	}
}

func (w *writeCounts) of(actor *history.Actor) *writeCount {
	i := slices.IndexFunc(w.actors, func(c *writeCount) bool { return c.actor == actor })
	if i < 0 {
		i, w.actors = len(w.actors), append(w.actors, &writeCount{actor: actor, byObject: map[objectID]objectCount{}})
	}
	return w.actors[i]
}

// add returns how often the object has been changed, or 0 for a write that has left it at the version that it had.
func (c *writeCount) add(r *history.Record) int {
	w, id := r.Request, objectID{r.Cluster, r.Request.Object}
	count := c.byObject[id]
	if w.Revision != 0 && (w.Revision == count.last || w.Revision == w.Expected) && !w.Removed {
		return 0
	}
	c.total++
	c.byObject[id] = objectCount{count.writes + 1, w.Revision}
	if count.writes >= c.most {
		c.most, c.busiest = count.writes+1, r
	}
	return count.writes + 1
}

func (s *session) detectLoop() error {
	const interval = 100 * time.Millisecond
	if poll.Since(s.began) < interval || poll.Since(s.writes.at) < interval {
		return nil
	}
	s.countWrites()
	for _, count := range s.writes.actors {
		if count.most >= loopWrites && poll.Since(s.began) > loopTime || s.MaxWrites > 0 && count.total > s.MaxWrites && count.actor.Role == history.Operator {
			return fmt.Errorf("%w%s", ErrLoop, s.describeWrites())
		}
	}
	return nil
}

// describeWrites returns a line for each actor that has written more than a few times.
func (s *session) describeWrites() (text string) {
	const few = 10
	s.countWrites()
	records, _ := history.Merge(0, s.histories()...)
	index := history.Index{Records: records}
	for _, count := range s.writes.actors {
		if count.total < few {
			continue
		}
		w := count.busiest.Request
		text += fmt.Sprintf("\n  %s has made %d writes, %d of them to %s", count.actor.Name, count.total, count.most, w.Object)
		if r := index.At(w.Reconcile); r != nil {
			text += ", last in " + r.Reconcile.String()
		}
		if changing := changingFields(records, objectID{count.busiest.Cluster, w.Object}); len(changing) > 0 && count.most >= few {
			text += "\n  these fields keep changing: " + kube.Enumerate(changing)
		}
	}
	return text
}

// changingFields describes one change of each field that an object's last few changes have moved.
func changingFields(records []*history.Record, id objectID) []string {
	const samples = 5
	changes, seen := map[string]string{}, 0
	for _, r := range slices.Backward(records) {
		if r.Change == nil || (objectID{r.Cluster, r.Change.Object}) != id || seen == samples {
			continue
		}
		seen++
		before, _ := codec.Object(r.Change.Before) // what is encrypted cannot be described
		after, _ := codec.Object(r.Change.After)
		if before == nil || after == nil {
			continue
		}
		for _, field := range objdiff.Changes(before.Object, after.Object) {
			changes[field.Path] = field.String()
		}
	}
	return slices.Sorted(maps.Values(changes))
}
