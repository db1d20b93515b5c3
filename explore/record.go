package explore

import (
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/request"
)

// record is what happened in one run.
type record struct {
	// steps begins with the operator's start.
	steps  []*stepRecord
	writes []*write
	// written has the resources that the operator or a step has written to, which are those compared.
	written map[schema.GroupResource]schema.GroupVersionResource
	// states has the state after each step that is compared, by the step's number.
	states map[int]state
	counts map[objectID]count

	triggered bool
	// inapplicable is set if the steps cannot be done under the plan.
	inapplicable bool
	// failures are what went wrong, apart from the state.
	failures []difference
}

type stepRecord struct {
	began history.Revision
	took  time.Duration
	// wrote has the resources that the step itself wrote to, and writes counts its requests.
	wrote  sets.Set[string]
	writes int
	// watchedAfter has the resources that the operator watches at the step's end, and changed those of them that changed in it.
	watchedAfter, changed sets.Set[string]
	movedClock            bool
}

// write is one of the operator's.
type write struct {
	request.Info
	target target
	step   int
	// kind and object are for people. A generated name is given by its prefix.
	kind, object string
	// versioned is set if it names the version that it expects, and so can meet a conflict.
	versioned bool
	changed   bool
	code      int
	// before is etcd's revision when it was sent.
	before    history.Revision
	disturbed bool
}

func (w *write) resource() string { return w.Resource.GroupResource().String() }

func (w *write) isDeletion() bool { return strings.HasPrefix(w.Verb, "delete") }

// name says what a write is, and not where it comes.
func (w *write) name() string {
	return strings.TrimSpace(w.Verb + " " + strings.TrimSuffix(w.resource()+"/"+w.Subresource, "/") + " " + w.object)
}

// nextTarget returns how a plan would name w, given the writes before it.
func (r *record) nextTarget(w *write) target {
	t, earlier := target{write: w.name(), step: w.step, nth: 1}, false
	for _, other := range r.writes {
		if other.changed && other.target.write == t.write {
			if earlier = true; other.step == w.step {
				t.nth++
			}
		}
	}
	if !earlier {
		return target{write: t.write}
	}
	return t
}

// count is how often an object was created and deleted.
type count struct {
	creates, deletes int
	// retired counts the deletions of an object from an earlier step.
	retired int
}
