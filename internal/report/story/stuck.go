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
			gist := fmt.Sprintf("%s is being deleted, and waits for its finalizers %v", sc.Name(p.Object), finalizers)
			causes = append(causes, cause{gist, sc.futileRemoval(p), rankFinalizer, change.Seq, "finalizer " + p.Resource})
		}
		for _, condition := range object.items("status", "conditions") {
			if p.Resource == "pods" && condition.text("type") == "PodScheduled" && condition.text("status") == "False" {
				why := line{quote: condition.text("message")}
				causes = append(causes, cause{sc.Name(p.Object) + " cannot be scheduled", why, rankUnscheduled, change.Seq, "unscheduled"})
			}
		}
	}
	return causes
}

// futileRemoval tells an operator's last write to an object that is being deleted, which is where it may have meant to remove its finalizer.
func (sc *scene) futileRemoval(p place) line {
	write := findLast(sc.records, func(r *history.Record) bool {
		return has(r, history.Operator) && isWrite(r) && placeOf(r) == p && r.Request.Subresource == "" &&
			sc.Stored(sc.lastChangeBefore(p, r.Request.Began+1)).at("metadata", "deletionTimestamp") != nil
	})
	if write == nil {
		return line{}
	}
	return line{text: "since then, " + sc.doer(write) + " " + sc.Write(write)}
}

// leftBehind finds what was made for an object that the test has deleted, and was still there when the test looked for it.
func (sc *scene) leftBehind() (causes []cause) {
	collected := slices.ContainsFunc(sc.Records, func(r *history.Record) bool { return has(r, history.System) })
	for _, parent := range filter(sc.writtenByTest(), func(p place) bool { return isDeletion(sc.lastChange(p)) }) {
		for _, child := range filter(sc.childrenOf(parent), func(child place) bool { return covers(sc.lastRead, child) }) {
			gist := fmt.Sprintf("nothing removes %s, which was made for the deleted %s", sc.Name(child.Object), sc.Name(parent.Object))
			var text string
			switch {
			case !sc.owns(parent, child):
				text = ownersOf(sc.latest(child))
			case !collected:
				text = "this cluster runs no garbage collector; see Controllers in its Config"
			default:
				continue
			}
			causes = append(causes, cause{gist, line{text: text}, rankLeftBehind, sc.versions[child][0].Seq, "left behind"})
		}
	}
	return causes
}
