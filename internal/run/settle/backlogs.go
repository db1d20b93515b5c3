package settle

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/control/running"
)

// maxWakes is how often one wait wakes a controller for one object. An operator may answer each time with a write.
const maxWakes = 5

// checkBacklogs finds the work that silence hides, such as that of a controller that batches
// its events or is backing off. It wakes such a controller once nothing else is moving.
func (s *session) checkBacklogs(ctx context.Context, v view, why *reason) error {
	for _, m := range v {
		reader, ok := m.component.(running.BacklogReader)
		if !ok {
			continue
		}
		backlog, err := reader.Backlog(ctx, m.cluster)
		if err != nil {
			return fmt.Errorf("looking for the work of %s: %w", m, err)
		}
		if len(backlog.Tasks) == 0 && !backlog.WasRefused {
			continue
		}
		w := s.watcherOf(m)
		var asleep []running.Task
		for _, task := range backlog.Tasks {
			switch w.judge(task, backlog.Since, time.Now()) {
			case working:
				why.busy = task.What
				return nil
			case sleeping:
				asleep = append(asleep, task)
			}
		}
		for _, task := range asleep {
			why.busy = task.What
			w.wakes[*task.Subject] = wake{count: w.wakes[*task.Subject].count + 1, after: history.Now(), at: time.Now()}
			if err := touch(ctx, m.cluster, task.Subject); err != nil {
				return fmt.Errorf("%s, and waking it failed: %w", task.What, err)
			}
		}
		if !why.idle() {
			return nil
		}
		if stale := w.staleRefusal(s.began); stale != nil && backlog.WasRefused && !w.restarted {
			why.busy, w.restarted = fmt.Sprintf("%s has yet to try again to %s", m, stale), true
			resume, err := m.component.Pause(ctx, running.Restart)
			return errors.Join(err, resume(ctx))
		}
	}
	return nil
}

// describeBacklog adds a task that is undone at the deadline. On busy cores, no look may have got as far as the backlogs.
func (v view) describeBacklog(ctx context.Context, last reason) string {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	for _, m := range v {
		if reader, ok := m.component.(running.BacklogReader); ok {
			backlog, _ := reader.Backlog(ctx, m.cluster) // the wait has failed already
			if slices.ContainsFunc(backlog.Tasks, func(task running.Task) bool { return task.What == last.busy }) {
				return ""
			}
			for _, task := range backlog.Tasks {
				if task.Certain {
					return ", and " + task.What
				}
			}
		}
	}
	return ""
}

// touch stores an object again as it is. A write through the API server would have to change it, and could be refused.
func touch(ctx context.Context, c *running.Cluster, subject *running.Subject) error {
	storage, err := c.Storage()
	if err != nil {
		return err
	}
	return storage.Etcd.Touch(ctx, history.Object{Resource: subject.Resource.String(), Namespace: subject.Namespace, Name: subject.Name})
}

// watcherOf returns a component's watcher for the current wait, which has read the history up to now.
func (s *session) watcherOf(m member) *backlogWatcher {
	actor := m.Tap.Actor()
	if s.backlogs[actor] == nil {
		s.backlogs[actor] = newBacklogWatcher(actor)
	}
	w := s.backlogs[actor]
	records, _ := m.cluster.History().Since(w.read) // a forgotten refusal only makes the wake come later
	w.follow(records)
	return w
}

// backlogWatcher knows what has become of one component's attempts at its tasks.
type backlogWatcher struct {
	actor *history.Actor
	read  history.Seq
	// refused has the writes whose last attempt was refused.
	refused map[attempt]*history.Record
	// changed is the last change that could lift a refusal.
	changed history.Seq
	wakes   map[running.Subject]wake
	// restarted is set once the component has been restarted to make it repeat a refused write.
	restarted bool
}

// attempt is what a write has in common with its retries.
type attempt struct{ verb, resource, namespace, name string }

type wake struct {
	count int
	after history.Seq
	at    time.Time
}

func newBacklogWatcher(actor *history.Actor) *backlogWatcher {
	return &backlogWatcher{actor: actor, refused: map[attempt]*history.Record{}, wakes: map[running.Subject]wake{}}
}

func (w *backlogWatcher) follow(records []*history.Record) {
	for _, r := range records {
		w.read = r.Seq
		switch change, write := r.Change, r.Request; {
		case r.Mark != nil && (r.Mark.Kind == history.ResetEnded || r.Mark.Kind == history.Started && r.Actor == w.actor):
			clear(w.refused)
		case change != nil && !facts.IsEvent(change.Object) && change.Resource != "leases.coordination.k8s.io" && !bytes.Equal(change.Before, change.After):
			w.changed = r.Seq
		case write != nil && r.Actor == w.actor && write.IsWrite() && !facts.IsEvent(write.Object):
			key := attempt{write.Verb, write.Spelled(), write.Namespace, cmp.Or(write.GenerateName, write.Name)}
			delete(w.refused, key)
			// A conflict, or a write to what has gone, is over once the controller's cache has caught up.
			if !write.Accepted() && write.Code != http.StatusConflict && (write.Code != http.StatusNotFound || write.Verb == "create") {
				w.refused[key] = r
			}
		}
	}
}

// lastRefusal returns the place of the last refused write for a subject that has not succeeded since, or 0.
func (w *backlogWatcher) lastRefusal(subject running.Subject) (last history.Seq) {
	for key, r := range w.refused {
		if r.Seq <= last || key.namespace != subject.Namespace {
			continue
		}
		// The name has to tell where no owner does: a StatefulSet's claim has none, and a deletion's body has no object.
		isFor := strings.Contains("-"+key.name+"-", "-"+subject.Name+"-")
		if key.verb == "create" {
			if owner := metav1.GetControllerOfNoCopy(codec.MetaOrEmpty(r.Request.Body)); owner != nil {
				isFor = owner.Kind == subject.Kind && owner.Name == subject.Name
			}
		}
		if isFor {
			last = r.Seq
		}
	}
	return last
}

// staleRefusal returns a refused change or deletion that has not been tried again since the wait
// began and the cluster last changed, or nil. A refused creation shows as its owner's task.
func (w *backlogWatcher) staleRefusal(began time.Time) *history.Request {
	for key, r := range w.refused {
		if key.verb != "create" && (r.Seq < w.changed || r.Time.Before(began)) {
			return r.Request
		}
	}
	return nil
}

// progress is how a component stands with a task.
type progress int

const (
	working  progress = iota // it may act by itself
	sleeping                 // it should be woken
	answered                 // it has been refused again, or has nothing to do
)

func (w *backlogWatcher) judge(task running.Task, since, now time.Time) progress {
	overdue := now.Sub(since) >= task.Reaction
	if task.Subject != nil {
		woken, refusal := w.wakes[*task.Subject], w.lastRefusal(*task.Subject)
		current := woken.count > 0 && woken.after >= w.changed
		switch {
		case current && refusal > woken.after:
			return answered
		case !current && woken.count < maxWakes && (overdue || refusal != 0):
			return sleeping
		case woken.count == 0 || now.Sub(woken.at) < task.Reaction:
			return working
		case refusal > woken.after && overdue:
			return answered
		}
	}
	if overdue && !task.Certain {
		return answered
	}
	return working
}
