package explore

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// state is the compared objects at one moment, without what is new in every run. Generated names share an id.
type state struct {
	objects map[objectID][]map[string]any
	// unwritten has the objects that are as they were before the operator's start. They may differ between clusters.
	unwritten sets.Set[objectID]
	// listed has the resources that were looked at, and untouched their objects from before the operator's start.
	listed    sets.Set[schema.GroupResource]
	untouched map[objectID][]map[string]any
}

// captureState records the state after the n-th step. A binary gives no sign that it
// will retry, so one whose state differs gets more time first.
func (t *trial) captureState(ctx context.Context, n int) error {
	for patient := t.scenario.isBinary() && t.baseline != nil; ; patient = false {
		s, err := t.readState(ctx, n)
		if t.states[n] = s; err != nil || !patient || len(t.baseline.compareState(n, s)) == 0 {
			return err
		}
		if err := poll.Pause(ctx, 5*cmp.Or(t.scenario.Command.QuietFor, 200*time.Millisecond)); err != nil {
			return err
		}
		t.finishWork(ctx)
	}
}

func (t *trial) readState(ctx context.Context, n int) (s state, err error) {
	var written []schema.GroupVersionResource
	t.update(func() { written = slices.Collect(maps.Values(t.written)) })
	if _, err := t.countChanges(ctx); err != nil { // which learns the names of objects that are gone
		return s, err
	}
	storage, _ := t.running.Storage()
	if s.objects, s.unwritten, err = t.list(ctx, written, storage.Feed.UpToDate); err != nil {
		return s, err
	}
	s.listed = sets.New[schema.GroupResource]()
	for _, resource := range written {
		s.listed.Insert(resource.GroupResource())
	}
	if t.baseline != nil {
		// What the undisturbed runs had not written to was, in them, as at the start.
		unknown := slices.DeleteFunc(written, func(r schema.GroupVersionResource) bool { return t.baseline.states[n].listed.Has(r.GroupResource()) })
		s.untouched, _, err = t.list(ctx, unknown, func(context.Context, schema.GroupResource) metav1.ListOptions {
			return metav1.ListOptions{ResourceVersion: t.steps[0].began.String(), ResourceVersionMatch: metav1.ResourceVersionMatchExact}
		})
	}
	return s, err
}

func (t *trial) list(ctx context.Context, resources []schema.GroupVersionResource, when func(context.Context, schema.GroupResource) metav1.ListOptions) (_ map[objectID][]map[string]any, unwritten sets.Set[objectID], _ error) {
	lists, live := map[schema.GroupResource][]unstructured.Unstructured{}, sets.New[types.UID]()
	for _, resource := range resources {
		list, err := t.running.Clients().Dynamic.Resource(resource).List(ctx, when(ctx, resource.GroupResource()))
		if apierrors.IsNotFound(err) || apierrors.IsMethodNotSupported(err) {
			continue
		} else if err != nil {
			return nil, nil, fmt.Errorf("listing %s: %w", resource.GroupResource(), err)
		}
		lists[resource.GroupResource()] = list.Items
		for _, item := range list.Items {
			t.names.learn(&item)
			live.Insert(item.GetUID())
		}
	}
	objects, written := map[objectID][]map[string]any{}, sets.New[objectID]()
	for resource, items := range lists {
		for _, item := range items {
			id := t.names.identify(resource, &item)
			if history.ParseRevision(item.GetResourceVersion()) > t.steps[0].began {
				written.Insert(id)
			}
			objects[id] = append(objects[id], normaliser{&t.names, live}.object(item.Object))
		}
	}
	return objects, sets.KeySet(objects).Difference(written), nil
}

// countChanges counts from etcd's writes, so it sees what the garbage collector has done too.
func (t *trial) countChanges(ctx context.Context) (map[objectID]count, error) {
	storage, _ := t.running.Storage()
	feed := storage.Feed
	if err := feed.CatchUp(ctx); err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	type change struct {
		*history.Change
		resource schema.GroupResource
		object   *metav1.PartialObjectMetadata
	}
	var changes []change
	for resource := range t.written {
		all, complete := feed.Changes(resource, t.steps[0].began)
		for _, c := range slices.Backward(all) {
			if len(c.Before) == 0 || len(c.After) == 0 {
				object := codec.MetaOrEmpty(slices.Concat(c.Before, c.After))
				object.Namespace, object.Name = c.Namespace, c.Name // an encrypted object shows neither
				t.names.learn(object)
				changes = append(changes, change{c, resource, object})
			}
		}
		if !complete {
			return nil, fmt.Errorf("one run of the scenario writes more to %s than can be followed; make it smaller", resource)
		}
	}
	counts, created := map[objectID]count{}, map[history.Object]history.Revision{}
	for _, c := range slices.Backward(changes) {
		id := t.names.identify(c.resource, c.object)
		n := counts[id]
		if len(c.Before) == 0 {
			n.creates, created[c.Object] = n.creates+1, c.Revision
		} else if n.deletes++; slices.ContainsFunc(t.steps, func(s *stepRecord) bool { return created[c.Object] <= s.began && s.began < c.Revision }) {
			n.retired++
		}
		counts[id] = n
	}
	return counts, nil
}

// normaliser takes out of objects what is new in every run.
type normaliser struct {
	names *names
	live  sets.Set[types.UID]
}

func (n normaliser) object(object map[string]any) map[string]any {
	for _, field := range []string{"uid", "resourceVersion", "generation", "managedFields", "creationTimestamp"} {
		unstructured.RemoveNestedField(object, "metadata", field)
	}
	return n.value("", object).(map[string]any)
}

func (n normaliser) value(key string, value any) any {
	switch value := value.(type) {
	case string:
		return n.text(value)
	case map[string]any:
		fields := map[string]any{}
		for key, field := range value {
			if key != "observedGeneration" {
				fields[n.text(key)] = n.value(key, field)
			}
		}
		return fields
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = n.value("", item)
		}
		if key == "conditions" || key == "finalizers" { // sets, in the order in which they happened to come
			slices.SortStableFunc(items, func(a, b any) int { return strings.Compare(setKey(a), setKey(b)) })
		}
		return items
	}
	return value
}

func setKey(item any) string {
	if condition, ok := item.(map[string]any); ok {
		item = condition["type"]
	}
	return fmt.Sprint(item)
}

// text keeps one fact about a UID, which shows a reference to an owner's predecessor.
func (n normaliser) text(text string) string {
	text = timePattern.ReplaceAllString(n.names.withPrefixes(text), "(a time)")
	return uidPattern.ReplaceAllStringFunc(text, func(uid string) string {
		if n.live.Has(types.UID(uid)) {
			return "(the UID of a live object)"
		}
		return "(a UID)"
	})
}
