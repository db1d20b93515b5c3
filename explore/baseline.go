package explore

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
)

// undisturbedRuns is how often the scenario runs before the search.
const undisturbedRuns = 3

// byKubernetes masks what Kubernetes chooses at random from few values, or counts up.
var byKubernetes = []Mask{
	{Resource: "pods", Field: "spec.nodeName"},
	{Resource: "pods", Field: "status.hostIP"}, {Resource: "pods", Field: "status.hostIPs"},
	{Resource: "pods", Field: "status.podIP"}, {Resource: "pods", Field: "status.podIPs"},
	{Resource: "deployments.apps", Field: "metadata.annotations.deployment.kubernetes.io/revision"},
	{Resource: "persistentvolumeclaims", Field: "metadata.annotations.volume.kubernetes.io/selected-node"},
}

// baseline is what the undisturbed runs have in common.
type baseline struct {
	*record // the first
	runs    []*record
	masks   []Mask
	// byChance has the fields whose values differ between undisturbed runs. It is true for those that may be missing too.
	byChance    map[objectField]bool
	slowestStep time.Duration
}

type objectField struct {
	id   objectID
	path string
}

// difference is one thing that went wrong. Trials with equal causes give one finding.
type difference struct{ cause, text string }

func learn(ctx context.Context, st *stage) (*baseline, error) {
	b := &baseline{masks: slices.Concat(byKubernetes, st.scenario.Ignore), byChance: map[objectField]bool{}}
	for len(b.runs) < undisturbedRuns {
		r, err := st.play(ctx, plan{}, nil)
		if err != nil {
			return nil, fmt.Errorf("running the scenario undisturbed: %w", err)
		}
		if len(r.failures) > 0 {
			return nil, fmt.Errorf("the scenario fails undisturbed, in run %d: %s", len(b.runs)+1, r.failures[0].text)
		}
		b.runs = append(b.runs, r)
		b.record = b.runs[0]
		for _, step := range r.steps {
			b.slowestStep = max(b.slowestStep, step.took)
		}
		if disagreements := b.absorb(r); len(disagreements) > 0 {
			return nil, fmt.Errorf("the undisturbed runs disagree, so a disturbed one cannot be judged; make the scenario repeatable, or add a Mask to Ignore. "+
				"In run %d: %s", len(b.runs), kube.Enumerate(disagreements))
		}
	}
	return b, nil
}

// absorb masks the values in which r differs, and returns the differences that no mask should hide.
func (b *baseline) absorb(r *record) (disagreements []string) {
	for n, s := range r.states {
		for _, id := range compared(b.masks, b.states[n].objects, s.objects) {
			want, got := b.states[n].objects[id], s.objects[id]
			if len(want) != len(got) {
				disagreements = append(disagreements, numberDiffers(id, len(want), len(got)).text)
				continue
			}
			for _, field := range b.fieldsThatDiffer(id, want, got) {
				at := objectField{id, field.Path}
				b.byChance[at] = field.Before == nil || field.After == nil
			}
		}
	}
	return disagreements
}

// compare returns how a disturbed run went wrong.
func (b *baseline) compare(p plan, r *record) (differences []difference) {
	if len(r.failures) > 0 && r.counts == nil {
		return r.failures // it did not get to the end
	}
	for _, n := range slices.Sorted(maps.Keys(r.states)) {
		if differences = b.compareState(n, r.states[n]); len(differences) > 0 {
			break
		}
	}
	for _, id := range compared(b.masks, r.counts, b.counts) {
		// The counts add nothing to a difference in the object itself.
		if !slices.ContainsFunc(differences, func(d difference) bool { return strings.HasPrefix(d.cause, id.String()+" ") }) {
			differences = append(differences, b.compareCounts(p, id, r.counts[id])...)
		}
	}
	return append(differences, r.failures...)
}

func (b *baseline) compareState(n int, s state) (differences []difference) {
	wanted := maps.Clone(b.states[n].objects)
	maps.Copy(wanted, s.untouched)
	for _, id := range compared(b.masks, wanted, s.objects) {
		want, got := wanted[id], s.objects[id]
		if len(want) != len(got) {
			differences = append(differences, numberDiffers(id, len(want), len(got)))
			continue
		}
		if s.unwritten.Has(id) && b.states[n].unwritten.Has(id) {
			continue
		}
		for _, f := range b.fieldsThatDiffer(id, want, got) {
			text := fmt.Sprintf("%s has %s = %s, and undisturbed %s", id, f.Path, objdiff.Show(f.After), objdiff.Show(f.Before))
			if id.resource.Resource == "secrets" && objdiff.Within(f.Path, "data") {
				text = fmt.Sprintf("%s differs in %s", id, f.Path)
			}
			differences = append(differences, difference{id.String() + " " + f.Path, text})
		}
	}
	for i := range differences {
		if n < len(b.steps)-1 {
			differences[i].text = fmt.Sprintf("after step %d, %s", n, differences[i].text)
		}
	}
	return slices.Compact(differences)
}

func numberDiffers(id objectID, want, got int) difference {
	cause := id.String() + " is missing"
	if got > want {
		cause = id.String() + " is extra"
	}
	if want+got == 1 {
		return difference{cause, cause}
	}
	return difference{cause, fmt.Sprintf("there are %d %s, and undisturbed %d", got, id, want)}
}

func (b *baseline) compareCounts(p plan, id objectID, got count) []difference {
	most, fewestRetired := count{}, math.MaxInt
	for _, run := range b.runs {
		c := run.counts[id]
		most.creates, most.deletes, fewestRetired = max(most.creates, c.creates), max(most.deletes, c.deletes), min(fewestRetired, c.retired)
	}
	switch {
	case got.creates > most.creates || got.deletes > most.deletes:
		return []difference{{id.String() + " is made too often", fmt.Sprintf("%s had %d creates and %d deletes, and undisturbed %d and %d", id, got.creates, got.deletes, most.creates, most.deletes)}}
	case got.retired < fewestRetired && got.deletes < most.deletes && !p.hidesStates() && len(b.states[len(b.steps)-1].objects[id]) > 0:
		return []difference{{id.String() + " is not replaced", fmt.Sprintf("%s was replaced %d times, and undisturbed %d", id, got.retired, fewestRetired)}}
	}
	return nil
}

// fieldsThatDiffer pairs each object with the most similar one of the other run.
func (b *baseline) fieldsThatDiffer(id objectID, want, got []map[string]any) (fields []objdiff.Field) {
	want, got = slices.Clone(want), slices.Clone(got)
	for _, exact := range []bool{true, false} {
		want = slices.DeleteFunc(want, func(object map[string]any) bool {
			best, fewest := -1, []objdiff.Field(nil)
			for i := 0; i < len(got) && (best < 0 || len(fewest) > 0); i++ {
				differing := slices.DeleteFunc(objdiff.Fields(object, got[i]), func(f objdiff.Field) bool { return b.ignores(id, f) })
				if best < 0 || len(differing) < len(fewest) {
					best, fewest = i, differing
				}
			}
			if exact && len(fewest) > 0 {
				return false
			}
			fields, got = append(fields, fewest...), slices.Delete(got, best, best+1)
			return true
		})
	}
	return fields
}

// ignores lets a value differ by chance, but not go missing.
func (b *baseline) ignores(id objectID, f objdiff.Field) bool {
	if mayBeMissing, ok := b.byChance[objectField{id, f.Path}]; ok && (mayBeMissing || f.Before != nil && f.After != nil) {
		return true
	}
	return slices.ContainsFunc(b.masks, func(m Mask) bool { return m.selects(id) && m.covers(f) })
}

// compared returns the ids in either map, in order, without those that are masked whole.
func compared[V any](masks []Mask, a, b map[objectID]V) []objectID {
	ids := slices.DeleteFunc(sets.KeySet(a).Union(sets.KeySet(b)).UnsortedList(), func(id objectID) bool {
		return slices.ContainsFunc(masks, func(m Mask) bool { return m.Field == "" && m.selects(id) })
	})
	slices.SortFunc(ids, func(a, b objectID) int { return strings.Compare(a.String(), b.String()) })
	return ids
}
