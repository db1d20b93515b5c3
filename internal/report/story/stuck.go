package story

import (
	"fmt"
	"slices"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

// stuckObjects finds the pods that cannot be scheduled, and the deletions that wait for a finalizer.
func (sc *scene) stuckObjects() (causes []cause) {
	for _, p := range sc.changed {
		change := sc.lastChange(p)
		object := sc.Stored(change)
		if finalizers := object.at("metadata", "finalizers"); finalizers != nil && object.at("metadata", "deletionTimestamp") != nil {
			text := fmt.Sprintf("%s is being deleted, and waits for its finalizers %v", sc.Name(p.Object), finalizers)
			causes = append(causes, cause{line{text: text}, rankFinalizer, change.Seq, "finalizer " + p.Resource})
		}
		for _, condition := range object.items("status", "conditions") {
			if p.Resource == "pods" && condition.text("type") == "PodScheduled" && condition.text("status") == "False" {
				causes = append(causes, cause{line{sc.Name(p.Object) + " cannot be scheduled", condition.text("message")}, rankUnscheduled, change.Seq, "unscheduled"})
			}
		}
	}
	return causes
}

// leftBehind finds what was made for an object that the test has deleted, and is still there.
func (sc *scene) leftBehind() (causes []cause) {
	collected := slices.ContainsFunc(sc.Records, func(r *history.Record) bool { return has(r, history.System) })
	for _, parent := range filter(sc.writtenByTest(), func(p place) bool { return isDeletion(sc.lastChange(p)) }) {
		for _, child := range sc.childrenOf(parent) {
			text := fmt.Sprintf("%s was made for %s, which is gone, and stays because ", sc.Name(child.Object), sc.Name(parent.Object))
			switch {
			case !sc.owns(parent, child):
				text += ownersOf(sc.Stored(sc.lastChange(child)))
			case !collected:
				text += "this cluster runs no garbage collector; see Controllers in its Config"
			default:
				continue
			}
			causes = append(causes, cause{line{text: text}, rankLeftBehind, sc.versions[child][0].Seq, "left behind"})
		}
	}
	return causes
}
