package always

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/control/store"
)

// state is all that a cluster has stored at one revision.
type state struct {
	scheme *runtime.Scheme

	mu       sync.Mutex // a check may read from several goroutines
	revision history.Revision
	objects  map[string][]*entry // by resource, in the order of their keys
	// readers has the subjects whose check has ever read an object, or with only its Resource set, all of a kind.
	// A change of anything else cannot alter their verdicts.
	readers map[history.Object]sets.Set[client.ObjectKey]
}

// reader shows the state to a check, and notes what that reads.
type reader struct {
	*state
	// subject is the object that the check is called for, or [wholeCluster].
	subject client.ObjectKey
}

// wholeCluster is the only subject of an invariant that is not checked object by object.
var wholeCluster client.ObjectKey

func newState(scheme *runtime.Scheme, records []store.Record) *state {
	s := &state{scheme: scheme, objects: map[string][]*entry{}, readers: map[history.Object]sets.Set[client.ObjectKey]{}}
	for _, r := range records {
		s.apply(&history.Change{Object: r.Key.Object(), Revision: r.Revision, After: r.Value})
	}
	return s
}

// apply moves on by one change, and returns the subjects for which the check may now come to another verdict.
func (s *state) apply(c *history.Change) sets.Set[client.ObjectKey] {
	s.mu.Lock()
	defer s.mu.Unlock()
	key, objects := client.ObjectKey{Namespace: c.Namespace, Name: c.Name}, s.objects[c.Resource]
	s.revision = max(s.revision, c.Revision)
	at, found := slices.BinarySearchFunc(objects, key, byKey)
	if found {
		objects = slices.Delete(objects, at, at+1)
	}
	if len(c.After) > 0 {
		objects = slices.Insert(objects, at, &entry{key, c.After, c.Revision, map[form]client.Object{}})
	}
	s.objects[c.Resource] = objects
	return s.readers[c.Object].Union(s.readers[history.Object{Resource: c.Resource}])
}

// noteRead notes that the check has read one object, or all of a resource if the key is empty. It needs the lock.
func (s reader) noteRead(resource string, key client.ObjectKey) {
	read := history.Object{Resource: resource}
	if s.subject != wholeCluster {
		read.Namespace, read.Name = key.Namespace, key.Name
	}
	if s.readers[read] == nil {
		s.readers[read] = sets.Set[client.ObjectKey]{}
	}
	s.readers[read].Insert(s.subject)
}

// objectsOf returns the kind of an object or of a list's items, and all objects of that kind.
func (s reader) objectsOf(wanted runtime.Object) (*kind, []*entry, error) {
	gvk, err := apiutil.GVKForObject(wanted, s.scheme)
	if err != nil {
		return nil, nil, err
	}
	if _, isObject := wanted.(client.Object); !isObject {
		gvk.Kind = strings.TrimSuffix(gvk.Kind, "List")
	}
	k, err := s.find(gvk)
	if err != nil {
		return nil, nil, err
	}
	return k, s.objects[k.stored()], nil
}

// Get implements [client.Reader].
func (s reader) Get(_ context.Context, key client.ObjectKey, obj client.Object, _ ...client.GetOption) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	k, objects, err := s.objectsOf(obj)
	if err != nil {
		return err
	}
	// A client ignores the namespace of a cluster-scoped kind.
	for _, key := range []client.ObjectKey{key, {Name: key.Name}} {
		s.noteRead(k.stored(), key)
		if at, found := slices.BinarySearchFunc(objects, key, byKey); found {
			decoded, err := s.decode(objects[at], k, reflect.TypeOf(obj))
			if err == nil {
				reflect.ValueOf(obj).Elem().Set(reflect.ValueOf(decoded.DeepCopyObject()).Elem())
			}
			return err
		}
	}
	return apierrors.NewNotFound(k.resource, key.Name)
}

// List implements [client.Reader]. It gives all items whatever the limit, as a server may.
func (s reader) List(_ context.Context, list client.ObjectList, opts ...client.ListOption) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	k, objects, err := s.objectsOf(list)
	if err != nil {
		return err
	}
	s.noteRead(k.stored(), client.ObjectKey{})
	options := (&client.ListOptions{}).ApplyOptions(opts)
	selects, err := selector(options)
	if err != nil {
		return err
	}
	itemsPointer, err := meta.GetItemsPtr(list)
	if err != nil {
		return err
	}
	itemType := reflect.TypeOf(itemsPointer).Elem().Elem()
	if itemType.Kind() != reflect.Pointer {
		itemType = reflect.PointerTo(itemType)
	}
	var items []runtime.Object
	for _, e := range objects {
		if options.Namespace != "" && e.key.Namespace != "" && e.key.Namespace != options.Namespace {
			continue
		}
		item, err := s.decode(e, k, itemType)
		if err != nil {
			return err
		}
		switch {
		case !selects(item):
		case ptr.Deref(options.UnsafeDisableDeepCopy, false):
			items = append(items, item)
		default:
			items = append(items, item.DeepCopyObject())
		}
	}
	list.SetResourceVersion(s.revision.String())
	return meta.SetList(list, items)
}

func byKey(e *entry, key client.ObjectKey) int { return compareKeys(e.key, key) }

func compareKeys(a, b client.ObjectKey) int {
	return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
}

// selector refuses a field that only the server or a cache's index could evaluate, which would otherwise match nothing.
func selector(options *client.ListOptions) (func(client.Object) bool, error) {
	raw := options.AsListOptions()
	byLabel, err := labels.Parse(raw.LabelSelector)
	if err != nil {
		return nil, err
	}
	byField, err := fields.ParseSelector(raw.FieldSelector)
	if err != nil {
		return nil, err
	}
	for _, requirement := range byField.Requirements() {
		if requirement.Field != "metadata.name" && requirement.Field != "metadata.namespace" {
			return nil, fmt.Errorf("the reader of an invariant cannot select by the field %q; list without it, and filter in the check", requirement.Field)
		}
	}
	return func(o client.Object) bool {
		return byLabel.Matches(labels.Set(o.GetLabels())) &&
			(byField.Empty() || byField.Matches(fields.Set{"metadata.name": o.GetName(), "metadata.namespace": o.GetNamespace()}))
	}, nil
}
