package story

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
)

// droppedFields finds what an accepted write has sent, and the server has not stored.
func (sc *scene) droppedFields() (causes []cause) {
	writes := filter(sc.records, func(r *history.Record) bool { return isWrite(r) && r.Request.Accepted() && !has(r, history.System) })
	for _, same := range groupBy(writes, func(r *history.Record) string { return fmt.Sprint(r.Actor, placeOf(r)) }) {
		if r := findLast(same, func(r *history.Record) bool { return len(r.Request.Pruned()) > 0 }); r != nil {
			causes = append(causes, sc.dropped(r, rankDropped, r.Request.Pruned(), "its schema or CRD has no such field"))
		}
		toStatus := findLast(same, func(r *history.Record) bool { return r.Request.Subresource == "status" })
		toObject := findLast(same, func(r *history.Record) bool {
			// An operator often creates a child from a template that has a status.
			return r.Request.Subresource == "" && (r.Request.Verb != "create" || has(r, history.Test))
		})
		if toObject != nil && (toStatus == nil || toStatus.Seq < toObject.Seq) {
			if lost := sc.notStored(toObject, "status"); len(lost) > 0 {
				causes = append(causes, sc.dropped(toObject, rankDropped, lost, "only Status().Update or Status().Patch writes the status"))
			}
		}
		if toStatus != nil && (toObject == nil || toObject.Seq < toStatus.Seq) {
			if lost := sc.notStored(toStatus, "spec", "metadata.labels", "metadata.annotations", "metadata.finalizers"); len(lost) > 0 {
				c := sc.dropped(toStatus, rankDropped, lost, "a write to the status subresource stores only the status")
				// Operators often fill in their copy of the spec, and never mean to store that.
				if has(toStatus, history.Operator) && slices.ContainsFunc(lost, func(field string) bool { return strings.HasPrefix(field, "spec") }) {
					c.rank = rankDroppedSpec
				}
				if c.rank == rankDropped || len(lost) <= fieldsShown {
					causes = append(causes, c)
				}
			}
		}
	}
	return causes
}

func (sc *scene) dropped(write *history.Record, rank rank, fields []string, because string) cause {
	path, _, _ := strings.Cut(fields[0], " = ")
	text := fmt.Sprintf("%s sent %s when it asked to %s%s",
		sc.doer(write), enumerate(fields, fieldsShown, ", "), sc.attempt(write), at(write.Request.Source))
	gist := fmt.Sprintf("the server dropped %s, because %s", path, because)
	return cause{gist, line{text: text}, rank, write.Seq, fmt.Sprint(write.Request.Resource, because)}
}

// notStored returns the values in some parts of a write's body that the object had neither after that write, nor in the end.
func (sc *scene) notStored(write *history.Record, parts ...string) (lost []string) {
	stored := sc.Stored(sc.ChangeAt(write.Cluster, write.Request.Revision))
	sent := sc.read(write.Request.Resource, write.Request.Body)
	if stored == nil || sent == nil || !slices.Contains([]string{"", stored.text("apiVersion")}, sent.text("apiVersion")) {
		return nil
	}
	inTheEnd := objdiff.Changes(sc.lastSeen(sc.lastChange(placeOf(write))), sent)
	for _, f := range objdiff.Changes(stored, sent) {
		// A Go type sends its empty fields too.
		empty := f.After == nil || f.Before == nil && isEmpty(reflect.ValueOf(f.After))
		if !empty && !isDetail(f) && slices.ContainsFunc(parts, func(part string) bool { return objdiff.Within(f.Path, part) }) &&
			slices.ContainsFunc(inTheEnd, func(later objdiff.Field) bool {
				return later.Path == f.Path && reflect.DeepEqual(later.Before, f.Before)
			}) {
			lost = append(lost, f.Path+" = "+show(f.After))
		}
	}
	return lost
}

// zeroTexts are the encodings of the zero values of metav1.Duration, resource.Quantity and time.Time.
var zeroTexts = []string{"0s", "0", "0001-01-01T00:00:00Z"}

func isEmpty(v reflect.Value) bool {
	return v.IsZero() || slices.Contains(zeroTexts, v.String()) || (v.Kind() == reflect.Map || v.Kind() == reflect.Slice) && v.Len() == 0
}
