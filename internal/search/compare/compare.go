// Package compare tells how the objects that one run has left differ from those of another, without what is new in every run.
package compare

import (
	"cmp"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
)

// Kind says in which way an object differs.
type Kind string

// The values of [Kind], each of which completes a sentence about the object.
const (
	Missing     Kind = "is missing"
	Extra       Kind = "is extra"
	Changed     Kind = "differs in"
	Unequal     Kind = "is no longer a copy in"
	TooOften    Kind = "is made too often"
	NotReplaced Kind = "is not replaced"
)

// Difference is one way in which a run has ended differently from the one that is wanted.
type Difference struct {
	ID   ID
	Kind Kind
	// Field has the wanted value as Before. It is set for Changed, and its Path for Unequal.
	Field objdiff.Field
	// Original is the object and field of which an Unequal field should be a copy.
	Original string
	// Want and Got count objects, creates or replacements, and the other two count deletes.
	Want, Got, WantDeletes, GotDeletes int
}

// Key is equal for the same difference in different runs, and in the objects of one series, of which a bug may leave any number.
func (d Difference) Key() string {
	d.ID = d.ID.Series()
	return d.String()
}

func (d Difference) String() string {
	return strings.TrimSpace(d.ID.String() + " " + string(d.Kind) + " " + d.Field.Path)
}

// loopCreates is how many creates for an owner that is gone make a fight with the garbage collector. Fewer are only a cache's delay.
const loopCreates = 4

// group is the objects of a run that share an ID.
type group struct {
	objects []map[string]any
	facts.Count
	ours, statusWritten, byOperator, remains bool
}

// groups returns a state's objects. Of those that only other has changed, it has the initial value. Without other it only counts.
func (k *Knowledge) groups(s, other *facts.State) map[ID]*group {
	n, groups := newNormaliser(s, k.drawn.of(s)), map[ID]*group{}
	groupOf := func(id ID) *group {
		if groups[id] == nil {
			groups[id] = &group{}
		}
		return groups[id]
	}
	for _, key := range s.Keys() {
		o := s.Objects[key]
		g := groupOf(n.names.Identify(key, o))
		g.ours, g.statusWritten, g.byOperator = g.ours || o.IsOurs(), g.statusWritten || o.StatusWritten, g.byOperator || o.Creates > 0
		g.remains = g.remains || o.Now != nil
		g.Creates, g.Deletes, g.Retired, g.Late = g.Creates+o.Creates, g.Deletes+o.Deletes, g.Retired+o.Retired, g.Late+o.Late
		if other != nil && o.Now != nil && !facts.IsAsGoodAsGone(o.Now) {
			g.objects = append(g.objects, n.object(key.Resource, o.Now))
		}
	}
	for _, g := range groups {
		if g.Late >= loopCreates {
			g.Creates += g.Late
		}
	}
	if other == nil {
		return groups
	}
	for key, o := range other.Objects {
		if s.Objects[key] == nil && o.Initial != nil {
			g := groupOf(n.names.Identify(key, o))
			g.objects = append(g.objects, n.object(key.Resource, o.Initial))
		}
	}
	return groups
}

// comparison is what differs between two states.
type comparison struct {
	differences []Difference
	// values has the texts of single objects that differ, by chance or not.
	values map[fieldOf]objdiff.Field
	// byOperator has the objects that the operator has created in one of the runs.
	byOperator map[ID]bool
}

func (k *Knowledge) compare(want, got *facts.State) comparison {
	c := comparison{values: map[fieldOf]objdiff.Field{}, byOperator: map[ID]bool{}}
	wanted, gotten := k.groups(want, got), k.groups(got, want)
	// An operator that looks after one of a StatefulSet's claims answers for all of them.
	tended := sets.New[ID]()
	for id, g := range gotten {
		if g.ours && facts.HoldsData(id.Resource) {
			tended.Insert(id.Series())
		}
	}
	for _, id := range k.unmasked(wanted, gotten) {
		w, g := cmp.Or(wanted[id], &group{}), cmp.Or(gotten[id], &group{})
		c.byOperator[id] = w.byOperator || g.byOperator
		_, comesByChance := k.chance[fieldOf{id, ""}]
		switch {
		case !w.ours && !g.ours && (!tended.Has(id.Series()) || len(w.objects) != len(g.objects)):
		case len(w.objects) == len(g.objects):
			// What Kubernetes' own controllers report follows from the rest.
			if facts.IsBuiltIn(id.Resource) && !w.statusWritten && !g.statusWritten {
				for _, object := range slices.Concat(w.objects, g.objects) {
					delete(object, "status")
				}
			}
			for _, f := range k.fieldsThatDiffer(id, w.objects, g.objects, c.values) {
				c.differences = append(c.differences, Difference{ID: id, Kind: Changed, Field: f})
			}
		case comesByChance:
		case len(w.objects) > len(g.objects):
			c.differences = append(c.differences, Difference{ID: id, Kind: Missing, Want: len(w.objects), Got: len(g.objects)})
		default:
			c.differences = append(c.differences, Difference{ID: id, Kind: Extra, Want: len(w.objects), Got: len(g.objects)})
		}
	}
	return c
}

// unmasked returns the IDs in either map, in order, without those that are masked whole.
func (k *Knowledge) unmasked(a, b map[ID]*group) []ID {
	all := maps.Clone(a)
	maps.Copy(all, b)
	ids := slices.SortedFunc(maps.Keys(all), func(a, b ID) int { return cmp.Compare(a.String(), b.String()) })
	return slices.DeleteFunc(ids, func(id ID) bool { return masked(k.masks, id, "") })
}

// fieldsThatDiffer pairs each object with the most similar one of the other run.
func (k *Knowledge) fieldsThatDiffer(id ID, want, got []map[string]any, values map[fieldOf]objdiff.Field) (fields []objdiff.Field) {
	single := len(want) == 1
	between := func(a, b map[string]any) (differing []objdiff.Field) {
		if reflect.DeepEqual(a, b) {
			return nil
		}
		for _, f := range objdiff.Changes(a, b) {
			f.Path = uidPattern.ReplaceAllString(f.Path, "*")
			if single && !masked(k.masks, id, f.Path) {
				values[fieldOf{id, f.Path}] = f
			}
			if !k.ignores(id, f) {
				differing = append(differing, f)
			}
		}
		return differing
	}
	for _, exact := range []bool{true, false} {
		want = slices.DeleteFunc(want, func(object map[string]any) bool {
			best, fewest := -1, []objdiff.Field(nil)
			for i := 0; i < len(got) && (best < 0 || len(fewest) > 0); i++ {
				if differing := between(object, got[i]); best < 0 || len(differing) < len(fewest) {
					best, fewest = i, differing
				}
			}
			if exact && len(fewest) > 0 && !single {
				return false
			}
			fields, got = append(fields, fewest...), slices.Delete(got, best, best+1)
			return true
		})
	}
	return fields
}

// Compare returns how got differs from want, without what is masked or comes by chance.
// Only objects that the operator or a step has changed in one of them are compared.
func (k *Knowledge) Compare(want, got *facts.State) []Difference {
	k.mu.Lock()
	defer k.mu.Unlock()
	c := k.compare(want, got)
	for _, pair := range k.copies {
		if pair.isBrokenIn(c.values) {
			c.differences = append(c.differences, Difference{ID: pair.copy.ID, Kind: Unequal, Field: objdiff.Field{Path: pair.copy.path}, Original: pair.original.String()})
		}
	}
	return condense(c.differences)
}

// condense leaves out repeats, the other fields of a condition whose status differs, and a generation that is more current than wanted.
func condense(differences []Difference) []Difference {
	all, kept := map[string]bool{}, map[string]bool{}
	for _, d := range differences {
		all[d.String()] = true
	}
	return slices.DeleteFunc(differences, func(d Difference) bool {
		status := d
		condition, field := splitCondition(d.Field.Path)
		status.Field.Path = condition + ".status"
		drop := kept[d.String()] || condition != "" && field != "status" && all[status.String()] || d.Field.After == current && d.Field.Before != nil
		kept[d.String()] = true
		return drop
	})
}

// CompareCounts returns the objects that the operator has created or deleted more often in
// got than in any of the wanted runs, and those that it has failed to replace.
func (k *Knowledge) CompareCounts(wanted []*facts.State, got *facts.State) (differences []Difference) {
	k.mu.Lock()
	defer k.mu.Unlock()
	var runs []map[ID]*group
	for _, s := range wanted {
		runs = append(runs, k.groups(s, nil))
	}
	gotten := k.groups(got, nil)
	for _, id := range k.unmasked(runs[0], gotten) {
		most, fewestRetired := facts.Count{}, math.MaxInt
		for _, run := range runs {
			c := cmp.Or(run[id], &group{})
			most.Creates, most.Deletes, fewestRetired = max(most.Creates, c.Creates), max(most.Deletes, c.Deletes), min(fewestRetired, c.Retired)
		}
		c := cmp.Or(gotten[id], &group{})
		_, comesByChance := k.chance[fieldOf{id, ""}]
		switch {
		case comesByChance:
		case c.Creates > most.Creates || c.Deletes > most.Deletes:
			differences = append(differences, Difference{ID: id, Kind: TooOften, Want: most.Creates, Got: c.Creates, WantDeletes: most.Deletes, GotDeletes: c.Deletes})
		case c.Retired < fewestRetired && c.Deletes < most.Deletes && c.remains:
			differences = append(differences, Difference{ID: id, Kind: NotReplaced, Want: fewestRetired, Got: c.Retired})
		}
	}
	return differences
}
