package facts

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

// Chore is one write of a garbage collector.
type Chore struct {
	history.Object
	UID types.UID
	// Patch is a JSON patch that removes a finalizer or an owner reference. It is nil for a deletion.
	Patch []byte
}

// Garbage returns what Kubernetes' garbage collector and namespace controller would do next.
// bare says that none of Kubernetes' controllers runs, so that the finalizers of all of them must be removed too.
func (s *State) Garbage(bare bool) (chores []Chore) {
	owners := map[types.UID]history.Object{}
	for uid, deletion := range s.Deleted {
		owners[uid] = deletion.Object
	}
	for key, object := range s.Live() {
		owners[object.GetUID()] = key
	}
	awaited := sets.New[types.UID]()
	for key, object := range s.Live() {
		references := object.GetOwnerReferences()
		ownerless := len(references) > 0
		for i, reference := range references {
			switch s.tieTo(reference.UID, owners, key) {
			case holding:
				ownerless = false
			case orphaning:
				ownerless = false
				awaited.Insert(reference.UID)
				chores = append(chores, Chore{key, object.GetUID(), removal("ownerReferences", i, "/uid", string(reference.UID))})
			}
		}
		namespace := s.Get(history.Object{Resource: "namespaces", Name: key.Namespace})
		if object.GetDeletionTimestamp() == nil && (ownerless || namespace != nil && namespace.GetDeletionTimestamp() != nil) {
			chores = append(chores, Chore{Object: key, UID: object.GetUID()})
		}
		for i := 0; ownerless && !IsAsGoodAsGone(object) && i < len(references); i++ {
			awaited.Insert(references[i].UID)
		}
	}
	for key, object := range s.Live() {
		i := slices.IndexFunc(object.GetFinalizers(), func(finalizer string) bool {
			isCollectors := finalizer == metav1.FinalizerDeleteDependents || finalizer == metav1.FinalizerOrphanDependents
			return isCollectors && !awaited.Has(object.GetUID()) || bare && IsAsGoodAsGone(object)
		})
		if i >= 0 && object.GetDeletionTimestamp() != nil {
			chores = append(chores, Chore{key, object.GetUID(), removal("finalizers", i, "", object.GetFinalizers()[i])})
		}
	}
	return chores
}

// tie is what an owner reference means for the dependent.
type tie int

const (
	holding tie = iota
	lost
	orphaning
)

func (s *State) tieTo(uid types.UID, owners map[types.UID]history.Object, dependent history.Object) tie {
	key, changedInRun := owners[uid]
	owner := s.Get(key)
	switch {
	case !changedInRun:
		return holding
	case key.Namespace != "" && dependent.Namespace == "":
		// The collector cannot look up a namespaced owner for a cluster-scoped object, so it never deletes that object.
		return holding
	case key.Namespace != "" && key.Namespace != dependent.Namespace, owner == nil, owner.GetUID() != uid:
		return lost
	case owner.GetDeletionTimestamp() == nil:
		return holding
	case slices.Contains(owner.GetFinalizers(), metav1.FinalizerOrphanDependents):
		return orphaning
	case slices.Contains(owner.GetFinalizers(), metav1.FinalizerDeleteDependents):
		return lost
	}
	return holding
}

// removal returns a JSON patch that removes an item of a list in the metadata, if a part of that item still has the value.
func removal(list string, i int, part, value string) []byte {
	item := fmt.Sprintf("/metadata/%s/%d", list, i)
	return fmt.Appendf(nil, `[{"op":"test","path":%q,"value":%q},{"op":"remove","path":%q}]`, item+part, value, item)
}

// IsAsGoodAsGone reports whether an object has been deleted, and waits only for controllers of Kubernetes, which a cluster may lack.
func IsAsGoodAsGone(object metav1.Object) bool {
	return object.GetDeletionTimestamp() != nil && !slices.ContainsFunc(object.GetFinalizers(), func(name string) bool { return !IsKubernetesFinalizer(name) })
}

// IsKubernetesFinalizer reports whether one of Kubernetes' controllers, other than the garbage collector, removes a finalizer.
func IsKubernetesFinalizer(name string) bool {
	return slices.Contains([]string{
		"kubernetes.io/pvc-protection", "kubernetes.io/pv-protection", "kubernetes.io/vac-protection", "kubernetes.io/pv-controller",
		"batch.kubernetes.io/job-tracking", "networking.k8s.io/service-cidr-finalizer", "resource.kubernetes.io/delete-protection",
		"scheduling.k8s.io/podgroup-protection", "service.kubernetes.io/load-balancer-cleanup",
	}, name)
}
