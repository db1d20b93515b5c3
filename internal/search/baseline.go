package search

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/search/compare"
)

// Baseline is a script whose runs others are compared with. Cases may share one. The engine plays it again
// whenever it must tell chance from a finding. What it learns of chance and of names holds for the whole search.
type Baseline struct {
	// Name completes "there are 2 pods, and NAME 1", as "undisturbed" does.
	Name   string
	Script Script
	// EveryStep compares the state after each step, and not only the last. The other scripts must then have the same steps.
	EveryStep bool

	mu   sync.Mutex
	runs []*Recording // the sound ones
}

// ErrDisagree is the Err of a baseline's run that has ended with other objects than the first.
var ErrDisagree = errors.New("two runs of the same steps end with different objects")

func (b *Baseline) sound() []*Recording {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.runs)
}

// Learn plays a baseline until it has so many runs, or one has failed or was skipped. That one is then the last.
func (l *Lab) Learn(ctx context.Context, b *Baseline, runs int) ([]*Recording, error) {
	for len(b.sound()) < runs {
		r, err := l.extend(ctx, b)
		if err != nil {
			return nil, err
		}
		if !r.IsSound() {
			return append(b.sound(), r), nil
		}
	}
	return b.sound(), nil
}

// extend plays a baseline once more, and learns from how that run differs from the first.
func (l *Lab) extend(ctx context.Context, b *Baseline) (*Recording, error) {
	r, err := l.Play(ctx, b.Script)
	if err != nil || !r.IsSound() {
		return r, err
	}
	k := l.learnt
	b.mu.Lock()
	defer b.mu.Unlock()
	defer k.absorbed.Add(1)
	if len(b.runs) == 0 {
		k.mu.Lock()
		defer k.mu.Unlock()
		b.runs, k.first, k.baselines[b.Name] = []*Recording{r}, cmp.Or(k.first, b), true
		return r, nil
	}
	first := b.runs[0]
	k.learnNames(first, r)
	var disagreements []compare.Difference
	for n := range r.Steps {
		if n == r.Last() || b.EveryStep {
			disagreements = append(disagreements, k.Absorb(first.State(n), r.State(n))...)
		}
	}
	for _, d := range disagreements {
		r.Err = ErrDisagree
		r.Failures = append(r.Failures, describe(d, "in the first run", r.Story().Hide))
	}
	if r.IsSound() {
		b.runs = append(b.runs, r)
	}
	return r, nil
}

// Comparison says what [Lab.Compare] looks at, beside the last state.
type Comparison struct {
	// Counts compares how often the operator has created and deleted each object. It needs scripts with the same steps.
	Counts bool
	// OtherRoute is set if the operator has rightly seen other states on the way. A record of when something happened is then Harmless.
	OtherRoute bool
}

// Compare returns a run's failures, and how it ends differently from a baseline that has a sound run,
// without what is masked or chance. The check may drop, regrade or reword what it gets.
func (l *Lab) Compare(b *Baseline, r *Recording, how Comparison) []Difference {
	differences := l.learnt.compare(b, r, how)
	var mu sync.Mutex
	latest, judged := differences, l.learnt.absorbed.Load()
	differences = slices.Clone(differences)
	for i, d := range differences {
		differences[i].baseline = b
		differences[i].stands = func() bool {
			mu.Lock()
			defer mu.Unlock()
			if now := l.learnt.absorbed.Load(); now != judged {
				latest, judged = l.learnt.compare(b, r, how), now
			}
			return slices.ContainsFunc(latest, func(other Difference) bool { return other.Key == d.Key })
		}
	}
	return differences
}

func (k *learnt) compare(b *Baseline, r *Recording, how Comparison) (differences []Difference) {
	runs := b.sound()
	first, hide := runs[0], lazyHide(r, runs[0])
	// Only a broken check lets a run get to its end.
	if slices.ContainsFunc(r.Failures, func(d Difference) bool { return d.Grade != Broken }) {
		return k.withCounts(r.Failures, b, first, r)
	}
	add := func(found []compare.Difference, prefix string) {
		for _, f := range found {
			d := describe(f, b.Name, hide)
			if f.IsHistory(how.OtherRoute) {
				d.Grade = Harmless
			}
			d.Text = prefix + d.Text
			i := slices.IndexFunc(differences, func(other Difference) bool { return other.identity() == d.identity() })
			if i < 0 {
				differences = append(differences, d)
			} else if first := &differences[i]; first.Object != d.Object && first.Mask.Name == first.Object.Name {
				first.Mask.Name = d.Object.Series().Name
				first.Text += ", and likewise for others named " + first.Mask.Name
			}
		}
	}
	add(k.Compare(first.end(), r.end()), "")
	for n := 0; b.EveryStep && n < min(r.Last(), first.Last()); n++ {
		if r.Steps[n].finished {
			add(k.Compare(first.State(n), r.State(n)), "after "+r.StepName(n)+", ")
		}
	}
	if how.Counts {
		var ends []*compare.State
		for _, run := range runs {
			ends = append(ends, run.end())
		}
		add(slices.DeleteFunc(k.CompareCounts(ends, r.end()), func(f compare.Difference) bool {
			// The counts add nothing to a difference in the object itself.
			told := slices.ContainsFunc(differences, func(d Difference) bool { return d.Object.Series() == f.ID.Series() && !d.Grade.isNote() })
			return told || f.Kind == compare.NotReplaced && how.OtherRoute
		}), "")
	}
	return slices.Concat(r.Failures, differences)
}

// withCounts adds to the first failure of a run that has not got to its end which objects were missing or extra then.
func (k *learnt) withCounts(failures []Difference, b *Baseline, first, r *Recording) []Difference {
	failures = slices.Clone(failures)
	if len(b.Script.Steps) < r.Last() || first.Steps[r.Last()].Name != r.Steps[r.Last()].Name {
		return failures
	}
	var texts []string
	for _, f := range k.Compare(first.State(r.Last()), r.end()) {
		if f.Kind == compare.Missing || f.Kind == compare.Extra {
			texts = append(texts, describe(f, b.Name, nil).Text)
		}
	}
	if len(texts) > 0 {
		failures[0].Text += "\nby then, " + strings.Join(texts[:min(len(texts), 4)], "; ")
	}
	return failures
}

// lazyHide returns what takes the values of some runs' Secrets out of a text.
func lazyHide(a, b *Recording) func(string) string {
	ofA, ofB := sync.OnceValue(a.Story), sync.OnceValue(b.Story)
	return func(text string) string { return ofB().Hide(ofA().Hide(text)) }
}

// describe words a difference. other names the run that it differs from.
func describe(f compare.Difference, other string, hide func(string) string) Difference {
	d := Difference{Key: f.Key(), Text: f.String(), Grade: Wrong, Object: f.ID, Field: f.Field, Mask: compare.Mask{Resource: f.ID.Resource, Name: f.ID.Name, Field: f.Field.Path}}
	switch f.Kind {
	case compare.Missing, compare.Extra:
		if f.Want+f.Got > 1 {
			d.Text = fmt.Sprintf("there are %d %s, and %s %d", f.Got, f.ID, other, f.Want)
		}
	case compare.Changed:
		isSecret := f.ID.Resource == "secrets" && slices.ContainsFunc(objdiff.SecretParts, func(part []string) bool { return objdiff.Within(f.Field.Path, strings.Join(part, ".")) })
		shown := func(value any, secret objdiff.Hidden) any {
			text, isText := value.(string)
			switch {
			case isSecret && value != nil:
				return secret
			case isText:
				return hide(text)
			}
			return value
		}
		d.Field.Before, d.Field.After = shown(f.Field.Before, "(another secret)"), shown(f.Field.After, "(a secret)")
		d.Text = fmt.Sprintf("%s has %s = %s, and %s %s", f.ID, f.Field.Path, objdiff.Show(d.Field.After), other, objdiff.Show(d.Field.Before))
	case compare.Unequal:
		d.Text = fmt.Sprintf("%s %s does not match %s, as it does %s", f.ID, f.Field.Path, f.Original, other)
	case compare.TooOften:
		d.Text = fmt.Sprintf("%s had %d creates and %d deletes, and %s %d and %d", f.ID, f.Got, f.GotDeletes, other, f.Want, f.WantDeletes)
		d.Grade = Healed
		if compare.HoldsDataOrWork(f.ID.Resource) {
			d.Grade = Wasteful
		}
	case compare.NotReplaced:
		d.Text = fmt.Sprintf("%s was replaced %d times, and %s %d", f.ID, f.Got, other, f.Want)
		if !compare.HoldsDataOrWork(f.ID.Resource) {
			d.Grade = Harmless
		}
	}
	return d
}
