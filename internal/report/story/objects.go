package story

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
)

// Object is a decoded object, or a part of one. It is nil for one that does not exist, or is stored encrypted.
type Object map[string]any

func (o Object) at(path ...string) any {
	value, _, _ := unstructured.NestedFieldNoCopy(o, path...)
	return value
}

func (o Object) text(path ...string) string {
	text, _ := o.at(path...).(string)
	return text
}

func (o Object) part(path ...string) Object {
	part, _ := o.at(path...).(map[string]any)
	return part
}

func (o Object) items(path ...string) (items []Object) {
	list, _ := o.at(path...).([]any)
	for _, item := range list {
		fields, _ := item.(map[string]any)
		items = append(items, fields)
	}
	return items
}

func (o Object) owners() []Object { return o.items("metadata", "ownerReferences") }

// decode reads a stored object or the body of a request, which may be a patch with no kind.
func decode(data []byte) Object {
	var fields map[string]any
	if json.Unmarshal(data, &fields) != nil {
		if object, _ := codec.Object(data); object != nil { // what cannot be read is told without its fields
			fields = object.Object
		}
	}
	delete(Object(fields).part("metadata"), "managedFields")
	return fields
}

func (s *Story) read(resource string, data []byte) Object {
	object := decode(data)
	s.HideIn(object, resource == secrets.Resource)
	return object
}

// Stored returns the object as a change has left it. It must not be modified.
func (s *Story) Stored(change *history.Record) Object {
	if change == nil {
		return nil
	}
	object, known := s.decoded[change]
	if !known {
		object = s.read(change.Change.Resource, change.Change.After)
		s.decoded[change] = object
	}
	return object
}

// replaced returns the object as it was before a change. It must not be modified.
func (s *Story) replaced(change *history.Record) Object {
	versions := s.versions[placeOf(change)]
	i, _ := slices.BinarySearchFunc(versions, change.Seq, func(r *history.Record, seq history.Seq) int { return cmp.Compare(r.Seq, seq) })
	if i > 0 {
		return s.Stored(versions[i-1])
	}
	return s.read(change.Change.Resource, change.Change.Before)
}

// lastSeen is [Story.Stored], but for a deletion it returns what was deleted.
func (s *Story) lastSeen(change *history.Record) Object {
	if isDeletion(change) {
		return s.replaced(change)
	}
	return s.Stored(change)
}

func isDeletion(change *history.Record) bool { return change != nil && len(change.Change.After) == 0 }
func isCreation(change *history.Record) bool { return len(change.Change.Before) == 0 }

// lastChange returns an object's latest change, or nil.
func (s *Story) lastChange(p place) *history.Record { return lastOf(s.versions[p]) }

// latest returns an object as it is, or as it was when it was deleted. It returns nil if the history has no change of it.
func (s *Story) latest(p place) Object { return s.lastSeen(s.lastChange(p)) }

// ownerUIDs returns the UIDs of the owners that an object has, or last had.
func (s *Story) ownerUIDs(p place) []string {
	return mapped(s.latest(p).owners(), func(owner Object) string { return owner.text("uid") })
}

// Fields returns what an update has changed. A creation and a deletion have none.
func (s *Story) Fields(change *history.Record) []objdiff.Field {
	if isCreation(change) || isDeletion(change) {
		return nil
	}
	fields, known := s.fields[change]
	if !known {
		fields = objdiff.Changes(s.replaced(change), s.Stored(change))
		s.fields[change] = fields
	}
	return slices.Clone(fields)
}

func lastOf[T any](list []T) (last T) {
	if len(list) > 0 {
		last = list[len(list)-1]
	}
	return last
}

func findLast[T any](list []T, matches func(T) bool) (found T) {
	for _, item := range slices.Backward(list) {
		if matches(item) {
			return item
		}
	}
	return found
}

func filter[T any](list []T, keep func(T) bool) (kept []T) {
	for _, item := range list {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

func mapped[T, R any](list []T, convert func(T) R) (results []R) {
	for _, item := range list {
		results = append(results, convert(item))
	}
	return results
}

// groupBy returns the items that have equal keys, in the order of their first ones.
func groupBy[T any, K comparable](list []T, key func(T) K) (groups [][]T) {
	places := map[K]int{}
	for _, item := range list {
		k := key(item)
		if _, known := places[k]; !known {
			places[k], groups = len(groups), append(groups, nil)
		}
		groups[places[k]] = append(groups[places[k]], item)
	}
	return groups
}

// firstOfEach returns the first of each group of items that have equal keys.
func firstOfEach[T any, K comparable](list []T, key func(T) K) []T {
	return mapped(groupBy(list, key), func(group []T) T { return group[0] })
}

func distinct[T comparable](list []T) []T { return firstOfEach(list, func(item T) T { return item }) }

func atMost[T any](most int, list []T) []T { return list[:min(len(list), most)] }
