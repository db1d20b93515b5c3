package compare

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
)

// shortestCopy is the length below which two random texts could be equal by chance.
const shortestCopy = 8

// Knowledge is what some runs have shown about chance. It is safe for concurrent use.
type Knowledge struct {
	mu    sync.Mutex
	masks []Mask
	drawn drawnNames
	// chance has the fields whose values differ between runs of one script. It is true for those that may be missing too.
	chance map[fieldOf]bool
	copies []copyPair
	// restless describes what has been masked because the operator never stops changing it.
	restless []string
}

// fieldOf is a field, or with an empty path whether the object exists.
type fieldOf struct {
	ID
	path string
}

func (f fieldOf) String() string { return strings.TrimSpace(f.ID.String() + " " + f.path) }

// anyIndex is for lists without keys, whose items may come in any order.
func anyIndex(id ID, path string) fieldOf {
	return fieldOf{id, listIndex.ReplaceAllString(path, "[*]")}
}

// copyPair is a random text, and a field that contains it in every run.
type copyPair struct{ original, copy fieldOf }

func (p copyPair) isBrokenIn(values map[fieldOf]objdiff.Field) bool {
	original, isText := values[p.original].After.(string)
	copied, alsoText := values[p.copy].After.(string)
	return isText && alsoText && !strings.Contains(copied, original)
}

// NewKnowledge knows only what the user has masked.
func NewKnowledge(masks []Mask) *Knowledge {
	return &Knowledge{
		masks: slices.Concat(byKubernetes, masks), chance: map[fieldOf]bool{},
		drawn: drawnNames{patterns: map[string][]string{}, fixed: sets.New[string]()},
	}
}

// LearnRestless leaves out of all comparisons what the operator changes at every requeue.
func (k *Knowledge) LearnRestless(masks []Mask) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, m := range masks {
		if !slices.Contains(k.masks, m) {
			k.masks = append(k.masks, m)
			k.restless = append(k.restless, strings.TrimSpace(m.Resource+" "+m.Field)+", which the operator changes at every requeue")
		}
	}
}

// IsDrawn reports whether an object has a field, at or below that path, whose value is new in every run.
func (k *Knowledge) IsDrawn(id ID, path string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	for field := range k.chance {
		if field.ID == id && objdiff.Within(field.path, path) {
			return true
		}
	}
	return false
}

// Names returns those of the run that has led to a state.
func (k *Knowledge) Names(s *facts.State) Names {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.drawn.of(s)
}

// LearnNames takes the last states of two runs of one script, and reports whether it has found a new kind of drawn name.
func (k *Knowledge) LearnNames(a, b *facts.State) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.drawn.learn(a, b)
}

// Absorb takes states of two runs of one script, and learns that what differs between them is chance.
// It returns the objects that only one has, unless the operator has made another of their kind instead.
func (k *Knowledge) Absorb(a, b *facts.State) (disagreements []Difference) {
	k.mu.Lock()
	defer k.mu.Unlock()
	c := k.compare(a, b)
	k.copies = slices.DeleteFunc(k.copies, func(p copyPair) bool { return p.isBrokenIn(c.values) })
	surplus := map[string]int{}
	for _, d := range c.differences {
		surplus[d.ID.Resource] += d.Got - d.Want
	}
	var random []fieldOf
	for _, d := range c.differences {
		at := anyIndex(d.ID, d.Field.Path)
		if d.Kind != Changed && (surplus[d.ID.Resource] != 0 || !c.byOperator[d.ID]) {
			disagreements = append(disagreements, d)
		}
		k.chance[at] = k.chance[at] || d.Field.Before == nil || d.Field.After == nil
		random = append(random, fieldOf{d.ID, d.Field.Path})
	}
	k.learnCopies(random, c.values)
	return disagreements
}

func (k *Knowledge) learnCopies(random []fieldOf, values map[fieldOf]objdiff.Field) {
	texts := func(f fieldOf) (before, after string) {
		before, _ = values[f].Before.(string)
		after, _ = values[f].After.(string)
		return before, after
	}
	random = slices.DeleteFunc(random, func(f fieldOf) bool {
		before, after := texts(f)
		return min(len(before), len(after)) < shortestCopy
	})
	slices.SortStableFunc(random, func(a, b fieldOf) int { return len(values[a].Before.(string)) - len(values[b].Before.(string)) })
	for i, copied := range random {
		before, after := texts(copied)
		first := slices.IndexFunc(random[:i], func(original fieldOf) bool {
			originalBefore, originalAfter := texts(original)
			return strings.Contains(before, originalBefore) && strings.Contains(after, originalAfter)
		})
		if first >= 0 {
			k.copies = append(k.copies, copyPair{random[first], copied})
		}
	}
}

// ignores lets a value differ by chance, but not go missing. The order of a list with keys says nothing.
func (k *Knowledge) ignores(id ID, f objdiff.Field) bool {
	mayBeMissing, byChance := k.chance[anyIndex(id, f.Path)]
	return byChance && (mayBeMissing || f.Before != nil && f.After != nil) || strings.HasSuffix(f.Path, "[order]") || masked(k.masks, id, f.Path)
}

// ByChance lists what has been left out of comparisons without the user's word.
func (k *Knowledge) ByChance() []string {
	k.mu.Lock()
	defer k.mu.Unlock()
	list := slices.Clone(k.restless)
	for field := range maps.Keys(k.chance) {
		list = append(list, field.String())
	}
	slices.Sort(list)
	return list
}

// Mask leaves more out of all comparisons.
func (k *Knowledge) Mask(m Mask) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.masks = append(k.masks, m)
}
