// Package facts is the one reading of a history: the objects that it has left, how each reconcile has last
// ended, what is garbage, and what the conventions of Kubernetes' API say about all of those.
package facts

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/history"
)

// State is the objects that a run has changed, at one moment. It must not be modified.
type State struct {
	Objects map[history.Object]*Object

	// Created has the objects that the run has created, in that order.
	Created []Creation
	// Deleted has the objects that are gone.
	Deleted map[types.UID]Deletion
}

// Creation is the creation of an object, with the prefix from which the server has made its name, if any.
type Creation struct {
	history.Object
	GenerateName string
}

// Object is what has become of one name.
type Object struct {
	// Now is nil for one that is gone, and Initial for one that was not there before the run.
	Now, Initial *unstructured.Unstructured
	// Creator is "" for one that was there before.
	Creator history.Role
	// Writers has the roles that have changed it.
	Writers sets.Set[history.Role]

	Count
	// Owner is the kind and name of its last controller, or else of its first owner.
	Owner string
	// StatusWritten is set if the operator or a step has written its status.
	StatusWritten bool
	// doomedBy has asked for a deletion that a finalizer or a kubelet is still to end.
	doomedBy   history.Role
	bornInStep int
	last       *history.Change
}

// Count is how often the operator has created and deleted an object.
type Count struct {
	Creates, Deletes int
	// Retired counts the deletions of an object from an earlier step.
	Retired int
	// Late counts the creates, which are not among the others, for an owner that the operator or Kubernetes had deleted.
	Late int
}

// IsOurs reports whether the operator or a step has changed the object.
func (o *Object) IsOurs() bool { return o.Writers.HasAny(history.Operator, history.Test) }

// Write is a change with its writer.
type Write struct {
	*history.Change
	// By is Operator for the operator under test, Test for a step, and System for all others.
	By          history.Role
	Subresource string
	// IsDeletion is set for a request to delete, even if that has only marked the object.
	IsDeletion bool
	Step       int
}

// Builder makes the states of one run. It decodes each value once.
type Builder struct {
	// Fetch gets an object whose stored form cannot be read, such as an encrypted one. It returns nil if it cannot.
	Fetch   func(history.Object) *unstructured.Unstructured
	decoded map[*byte]*unstructured.Unstructured
}

// After returns the state after some writes.
func (b *Builder) After(writes []Write) *State {
	s := &State{Objects: map[history.Object]*Object{}, Deleted: map[types.UID]Deletion{}}
	for _, w := range writes {
		if s.Objects[w.Object] == nil {
			s.Objects[w.Object] = &Object{Initial: b.decode(w.Object, w.Before, nil), Writers: sets.New[history.Role](), bornInStep: -1}
		}
		o := s.Objects[w.Object]
		o.last = w.Change
		o.Writers.Insert(w.By)
		o.StatusWritten = o.StatusWritten || w.Subresource == "status" && w.By != history.System
		switch {
		case len(w.Before) == 0:
			s.noteCreation(o, w, b.decode(w.Object, w.After, nil))
		case len(w.After) == 0:
			s.noteDeletion(o, w, b.decode(w.Object, w.Before, nil))
		case w.IsDeletion:
			o.doomedBy = cmp.Or(o.doomedBy, w.By)
		}
	}
	for key, o := range s.Objects {
		o.Now = b.decode(key, o.last.After, b.Fetch)
		if o.Now != nil {
			o.Owner = ownerOf(o.Now)
		}
	}
	return s
}

func (s *State) noteCreation(o *Object, w Write, object metav1.Object) {
	o.Creator, o.bornInStep, o.Owner = w.By, w.Step, ownerOf(object)
	s.Created = append(s.Created, Creation{w.Object, object.GetGenerateName()})
	var ownerDeletedBy history.Role
	for _, owner := range object.GetOwnerReferences() {
		ownerDeletedBy = cmp.Or(ownerDeletedBy, s.Deleted[owner.UID].By)
	}
	// Every operator makes a child again if it sees the child go before the parent, and none can foresee a user's deletion.
	switch {
	case w.By != history.Operator, ownerDeletedBy == history.Test:
	case ownerDeletedBy != "":
		o.Late++
	default:
		o.Creates++
	}
}

func (s *State) noteDeletion(o *Object, w Write, object metav1.Object) {
	by := cmp.Or(o.doomedBy, w.By)
	o.doomedBy = ""
	if uid := object.GetUID(); uid != "" {
		s.Deleted[uid] = Deletion{w.Object, by}
	}
	if by != history.Operator {
		return
	}
	o.Deletes++
	if o.bornInStep < w.Step {
		o.Retired++
	}
}

func ownerOf(object metav1.Object) string {
	owners := object.GetOwnerReferences()
	if len(owners) == 0 {
		return ""
	}
	owner := cmp.Or(metav1.GetControllerOf(object), &owners[0])
	return owner.Kind + " " + owner.Name
}

// decode returns nil for no data, and an object with only its name for data that can be neither read nor fetched.
func (b *Builder) decode(key history.Object, data []byte, fetch func(history.Object) *unstructured.Unstructured) *unstructured.Unstructured {
	if len(data) == 0 {
		return nil
	}
	if known := b.decoded[&data[0]]; known != nil {
		return known
	}
	object, err := codec.Object(data)
	if err != nil && fetch != nil {
		object = fetch(key)
	}
	if object == nil {
		return &unstructured.Unstructured{Object: map[string]any{"metadata": map[string]any{"namespace": key.Namespace, "name": key.Name}}}
	}
	if b.decoded == nil {
		b.decoded = map[*byte]*unstructured.Unstructured{}
	}
	b.decoded[&data[0]] = object
	return object
}

// Keys returns those of the objects, in order.
func (s *State) Keys() []history.Object {
	return slices.SortedFunc(maps.Keys(s.Objects), func(a, b history.Object) int {
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
}

// Deletion is an object that is gone, with the role that has asked for that.
type Deletion struct {
	history.Object
	By history.Role
}

// Get returns an object, or nil if it does not exist or has not been changed.
func (s *State) Get(key history.Object) *unstructured.Unstructured {
	if o := s.Objects[key]; o != nil {
		return o.Now
	}
	return nil
}

// Live yields the objects that exist, in order.
func (s *State) Live() iter.Seq2[history.Object, *unstructured.Unstructured] {
	return func(yield func(history.Object, *unstructured.Unstructured) bool) {
		for _, key := range s.Keys() {
			if now := s.Objects[key].Now; now != nil && !yield(key, now) {
				return
			}
		}
	}
}

// MadeSince returns the objects that exist, that the operator has created, and that an earlier state did not have.
func (s *State) MadeSince(earlier *State) (keys []history.Object) {
	for key := range s.Live() {
		if s.Objects[key].Creator == history.Operator && earlier.Objects[key] == nil && !IsRoutine(key) && key.Resource != Revisions {
			keys = append(keys, key)
		}
	}
	return keys
}

// CountCreated returns how many objects of a resource the run has created.
func (s *State) CountCreated(resource string) (n int) {
	for _, creation := range s.Created {
		if creation.Resource == resource {
			n++
		}
	}
	return n
}

// Pods returns the pods that exist, are not being deleted, and pass a test.
func (s *State) Pods(wanted func(*unstructured.Unstructured) bool) (keys []history.Object) {
	for key, pod := range s.Live() {
		if key.Resource == "pods" && pod.GetDeletionTimestamp() == nil && wanted(pod) {
			keys = append(keys, key)
		}
	}
	return keys
}
