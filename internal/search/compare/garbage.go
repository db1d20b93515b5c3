package compare

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

// Garbage returns what Kubernetes' garbage collector and namespace controller would do next: the
// objects to delete, and for others a finalizer to remove. bare says that none of its controllers runs, so all their finalizers go.
func (s *State) Garbage(bare bool) (toDelete []history.Object, toRelease map[history.Object]string) {
	toRelease = map[history.Object]string{}
	leaving, needed := sets.KeySet(s.deleted), sets.New[types.UID]()
	for _, o := range s.Objects {
		if o.Now != nil && awaitsDependents(o.Now) {
			leaving.Insert(o.Now.GetUID())
		}
	}
	keys := slices.DeleteFunc(s.keys(), func(key history.Object) bool { return s.Objects[key].Now == nil })
	for _, key := range keys {
		object := s.Objects[key].Now
		owners := object.GetOwnerReferences()
		orphaned := len(owners) > 0 && !slices.ContainsFunc(owners, func(owner metav1.OwnerReference) bool { return !leaving.Has(owner.UID) })
		if object.GetDeletionTimestamp() == nil && (orphaned || s.isTerminating(history.Object{Resource: "namespaces", Name: key.Namespace})) {
			toDelete = append(toDelete, key)
		}
		if orphaned && !isAsGoodAsGone(object) {
			for _, owner := range owners {
				needed.Insert(owner.UID)
			}
		}
	}
	for _, key := range keys {
		object := s.Objects[key].Now
		finalizers := object.GetFinalizers()
		switch {
		case awaitsDependents(object) && !needed.Has(object.GetUID()):
			toRelease[key] = metav1.FinalizerDeleteDependents
		case bare && len(finalizers) > 0 && !awaitsDependents(object) && isAsGoodAsGone(object):
			toRelease[key] = finalizers[0]
		}
	}
	return toDelete, toRelease
}

func (s *State) isTerminating(key history.Object) bool {
	o := s.Objects[key]
	return o != nil && o.Now != nil && o.Now.GetDeletionTimestamp() != nil
}

func awaitsDependents(object metav1.Object) bool {
	return object.GetDeletionTimestamp() != nil && slices.Contains(object.GetFinalizers(), metav1.FinalizerDeleteDependents)
}

// isAsGoodAsGone reports whether a deleted object waits only for parts of Kubernetes, which the cluster may lack.
func isAsGoodAsGone(object *unstructured.Unstructured) bool {
	return object.GetDeletionTimestamp() != nil && !slices.ContainsFunc(object.GetFinalizers(), func(finalizer string) bool {
		domain, _, qualified := strings.Cut(finalizer, "/")
		if !qualified {
			return finalizer != metav1.FinalizerDeleteDependents && finalizer != metav1.FinalizerOrphanDependents
		}
		return !slices.Contains([]string{"kubernetes.io", "batch.kubernetes.io", "service.kubernetes.io"}, domain)
	})
}
