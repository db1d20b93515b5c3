package settle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/api/traffic"
)

// One object that is written this often, for this long, is in a loop.
const (
	loopWrites = 400
	loopTime   = 2 * time.Second
)

// ErrLoop is the cause when operators keep writing.
var ErrLoop = errors.New("a write loop")

type objectID struct {
	host            string
	resource        schema.GroupVersionResource
	namespace, name string
}

// writeCount is one component's writes since a wait began.
type writeCount struct {
	first, counted int
	byObject       map[objectID]int
	most           int // the writes to the object of busiest
	busiest        traffic.Write
}

func newWriteCount(m *traffic.Monitor) *writeCount {
	n := m.Written()
	return &writeCount{first: n, counted: n, byObject: map[objectID]int{}}
}

func (c *writeCount) update(m *traffic.Monitor) {
	for _, w := range m.WritesAfter(c.counted) {
		id := objectID{w.Host, w.Resource, w.Namespace, w.Name}
		if c.counted = w.Number; !w.Succeeded() {
			continue
		}
		if c.byObject[id]++; c.byObject[id] >= c.most {
			c.most, c.busiest = c.byObject[id], w
		}
	}
}

func (s *session) detectLoop(ctx context.Context, v view) error {
	for _, m := range v {
		count := s.written[m.Traffic]
		count.update(m.Traffic)
		if s.Tolerant && count.counted-count.first > tolerantWrites {
			return ErrLoop
		}
		if count.most >= loopWrites && time.Since(s.began) > loopTime {
			return fmt.Errorf("%w%s", ErrLoop, s.describeWrites(ctx, v))
		}
	}
	return nil
}

// describeWrites returns a line for each component that has written more than a few times.
func (s *session) describeWrites(ctx context.Context, v view) (text string) {
	const few = 10
	for _, m := range v {
		count := s.written[m.Traffic]
		if count.update(m.Traffic); count.counted-count.first < few {
			continue
		}
		w := count.busiest
		text += fmt.Sprintf("\n  %s has made %d writes, %d of them to %s %s, last in %s", m.name, count.counted-count.first, count.most,
			w.Resource.GroupResource(), path.Join(w.Namespace, w.Name), cmp.Or(w.Reconcile, "no reconcile"))
		if c := s.clusterAt(w.Host, m); c != nil && count.most >= few {
			if changing := changingFields(ctx, c.Clients(), w); len(changing) > 0 {
				text += "\n  these fields keep changing: " + kube.Enumerate(changing)
			}
		}
	}
	return text
}

// changingFields watches an object for a moment, and describes one change of each field that moves.
func changingFields(ctx context.Context, clients *kube.Clients, w traffic.Write) []string {
	const samples = 6
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	events, err := clients.Dynamic.Resource(w.Resource).Namespace(w.Namespace).Watch(ctx, kube.NamedWatch(w.Name, ""))
	if err != nil {
		return nil
	}
	changes, seen := map[string]string{}, 0
	var last *unstructured.Unstructured
	_, _ = watchtools.UntilWithoutRetry(ctx, events, func(e watch.Event) (bool, error) { // fewer samples will do
		object, ok := e.Object.(*unstructured.Unstructured)
		if ok && last != nil {
			for _, field := range objdiff.Fields(last.Object, object.Object) {
				if changes[field.Path] = field.String(); w.Resource.Resource == "secrets" {
					changes[field.Path] = field.Path
				}
			}
		}
		last, seen = object, seen+1
		return seen == samples, nil
	})
	return slices.Sorted(maps.Values(changes))
}
