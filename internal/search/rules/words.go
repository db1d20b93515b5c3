package rules

import (
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/api/vary"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

// about returns a finding about an object of the run, or one of its fields.
func about(x evidence.Exhibit, key history.Object, field, headline, text string) Finding {
	id := x.IDOf(key)
	mask := compare.Mask{Resource: id.Resource, Name: id.Name, Field: compare.AnyItem(field)}
	return Finding{Object: id, Field: unitOf(field), Headline: headline, Text: text, Mask: mask}
}

// aboutSample returns a finding about the sample. Its mask is for all objects of that kind.
func aboutSample(x evidence.Exhibit, field, headline, text string) Finding {
	resource := x.Case.Sample.Object.Resource
	return Finding{Object: compare.ID{Resource: resource}, Field: field, Headline: headline, Text: text, Mask: compare.Mask{Resource: resource, Field: field}}
}

// at points a finding to the write that has made a change.
func (f Finding) at(x evidence.Exhibit, change *history.Record) Finding {
	if write := x.Run.WriterOf(change); write != nil {
		f.Focus, f.Source = write.Seq, write.Request.Source
	}
	return f
}

// differing returns the finding for a difference from a baseline, which other names. It has the line that last wrote that object.
func differing(x evidence.Exhibit, step int, d compare.Difference, baseline plan.Plan, itsStep int, other string) Finding {
	f := Finding{
		Object: d.ID, Field: unitOf(d.Field.Path), Text: Describe(Abridged(d, x.Hider), other), Difference: d, Against: &baseline, AgainstStep: itsStep,
		Mask: compare.Mask{Resource: d.ID.Resource, Name: d.ID.Name, Field: d.Field.Path},
	}
	for _, run := range []evidence.Exhibit{x.First(baseline), x} {
		for n := range step + 1 {
			for _, change := range run.Run.Changes(n) {
				if change.Change.Resource != d.ID.Resource || run.IDOf(change.Change.Object) != d.ID {
					continue
				}
				f.Source = run.Run.WriterOf(change).Request.Source
				if run.Run == x.Run && n == step {
					f = f.at(x, change)
				}
			}
		}
	}
	return f
}

// units match the parts of an object that operators set as a whole: a field of a container or of a pod's spec, or an item of a list.
var units = []*regexp.Regexp{
	regexp.MustCompile(`^.*[cC]ontainers\[[^\]]*\](\.\w+(\[[^\]]*\])?)?`),
	regexp.MustCompile(`^.*template\.spec\.\w+(\[[^\]]*\])?`),
	regexp.MustCompile(`^[^\]]*\]`),
}

// unitOf returns the part of an object that a field belongs to. The keys that a case has made up count as one.
func unitOf(field string) string {
	field = vary.WithoutMadeUpKeys(field)
	for _, unit := range units {
		if found := unit.FindString(field); found != "" {
			return found
		}
	}
	return field
}

// short leaves out the way to a pod's spec.
func short(field string) string { return strings.TrimPrefix(field, "spec.template.spec.") }

var labelOrAnnotation = regexp.MustCompile(`(^|\.)metadata\.(labels|annotations)\.`)

// IsLabelOrAnnotation reports whether a field is one, of an object or of a template in it.
func IsLabelOrAnnotation(field string) bool { return labelOrAnnotation.MatchString(field) }

// aKind names the kind of a resource after its article, as in "an Ingress".
func aKind(x evidence.Exhibit, resource string) string {
	kind := x.KindOf(resource)
	if strings.IndexAny(kind, "AEIOUaeiou") == 0 {
		return "an " + kind
	}
	return "a " + kind
}

// describeChange says what the operator has done to an object.
func describeChange(x evidence.Exhibit, change *history.Record, fields []objdiff.Field) string {
	c := change.Change
	name := x.KindOf(c.Resource) + " " + path.Join(c.Namespace, c.Name)
	switch {
	case len(c.Before) == 0:
		return "the operator created " + name
	case len(c.After) == 0:
		return "the operator deleted " + name
	}
	var texts []string
	for _, f := range fields {
		texts = append(texts, f.String())
	}
	return "the operator changed " + name + ": " + kube.Enumerate(texts)
}

// Abridged returns a difference whose two long texts begin shortly before the place where they first differ, so that it is in sight.
// Secrets are hidden first, since the rest of one would not be recognised.
func Abridged(d compare.Difference, hider secrets.Hider) compare.Difference {
	const context = 40
	want, _ := d.Field.Before.(string)
	got, _ := d.Field.After.(string)
	want, got = hider.Hide(want), hider.Hide(got)
	common := 0
	for common < min(len(want), len(got)) && want[common] == got[common] {
		common++
	}
	if common > 2*context {
		d.Field.Before, d.Field.After = "..."+strings.ToValidUTF8(want[common-context:], ""), "..."+strings.ToValidUTF8(got[common-context:], "")
	}
	return d
}

// Shown returns the two values of a field that differs, without those of a Secret.
func Shown(d compare.Difference) (want, got string) {
	show := func(value any, secret objdiff.Hidden) string {
		if value != nil && d.ID.Resource == secrets.Resource && objdiff.Within(d.Field.Path, "data") {
			value = secret
		}
		return objdiff.Show(value)
	}
	return show(d.Field.Before, "(another secret)"), show(d.Field.After, "(a secret)")
}

// Describe words a difference. other names the run that it differs from.
func Describe(d compare.Difference, other string) string {
	switch d.Kind {
	case compare.Changed:
		want, got := Shown(d)
		return fmt.Sprintf("%s has %s = %s, and %s %s", d.ID, d.Field.Path, got, other, want)
	case compare.Unequal:
		return fmt.Sprintf("%s %s does not match %s, as it does %s", d.ID, d.Field.Path, d.Original, other)
	case compare.TooOften:
		return fmt.Sprintf("%s had %d creates and %d deletes, and %s %d and %d", d.ID, d.Got, d.GotDeletes, other, d.Want, d.WantDeletes)
	case compare.NotReplaced:
		return fmt.Sprintf("%s was replaced %d times, and %s %d", d.ID, d.Got, other, d.Want)
	}
	if d.Want+d.Got > 1 {
		return fmt.Sprintf("there are %d %s, and %s %d", d.Got, d.ID, other, d.Want)
	}
	return d.String()
}
