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
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"k8s.io/utils/ptr"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/control/store"
)

// state is all that a cluster has stored at one revision, as a [client.Reader].
type state struct {
	scheme *runtime.Scheme

	mu       sync.Mutex // a check may read from several goroutines
	revision history.Revision
	objects  map[string][]*entry // by resource, in the order of their keys
	// read has the resources that the check has ever looked at. A change of any other cannot alter its verdict.
	read sets.Set[string]
}

func newState(scheme *runtime.Scheme, records []store.Record) *state {
	s := &state{scheme: scheme, objects: map[string][]*entry{}, read: sets.New[string]()}
	for _, r := range records {
		s.apply(&history.Change{Object: r.Key.Object(), Revision: r.Revision, After: r.Value})
	}
	return s
}

// apply moves on by one change, and reports whether the check may now come to another verdict.
func (s *state) apply(c *history.Change) (matters bool) {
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
	return s.read.Has(c.Resource) || len(s.read) == 0
}

// objectsOf returns the kind of an object or of a list's items, and all objects of that kind.
func (s *state) objectsOf(wanted runtime.Object) (*kind, []*entry, error) {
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
	stored := store.Dir(k.resource).Object().Resource
	s.read.Insert(stored)
	return k, s.objects[stored], nil
}

// Get implements [client.Reader].
func (s *state) Get(_ context.Context, key client.ObjectKey, obj client.Object, _ ...client.GetOption) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	k, objects, err := s.objectsOf(obj)
	if err != nil {
		return err
	}
	// A client ignores the namespace of a cluster-scoped kind.
	for _, key := range []client.ObjectKey{key, {Name: key.Name}} {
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
func (s *state) List(_ context.Context, list client.ObjectList, opts ...client.ListOption) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	k, objects, err := s.objectsOf(list)
	if err != nil {
		return err
	}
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

func byKey(e *entry, key client.ObjectKey) int {
	return cmp.Or(strings.Compare(e.key.Namespace, key.Namespace), strings.Compare(e.key.Name, key.Name))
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
