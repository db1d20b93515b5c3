// Package vary makes variations of a custom resource from its schema, one field at a time.
//
// It does not decide what is valid: each change offers candidates, and a dry run picks the first that the server accepts.
package vary

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Change is one variation of a sample.
type Change struct {
	// Name is the same from run to run, like "leave out spec.backup".
	Name string
	// Field is the one that is changed.
	Field string
	// Guess is set if the schema allows the value and does not vouch for it, as with a made-up
	// string. An operator may rightly be unable to use it.
	Guess bool
	// Degenerate is set for a value that is valid and that hardly anybody would write, such as an empty one.
	Degenerate bool
	// Malformed is set for a plain word in place of a text that has a form, such as a quantity or a version.
	Malformed bool `json:",omitempty"`
	// InNewObject is set if the sample lacks an object above the field, which is then made up with no more than it requires.
	InNewObject bool
	// Unordered is set if the change gives a map several keys.
	Unordered bool
	// Ordinary is set for a change of the second day, such as a larger number or a further item.
	Ordinary bool
	// Grows is set if the change seems to ask for larger volumes, and Scales if it seems to ask for more pods.
	Grows, Scales bool
	// Fills is set if the change gives a value to a number, a text or a switch that has none.
	Fills bool
	// Chooses is set if the value is one of an enum.
	Chooses bool
	// Opens is set if the change turns on a switch, and Closes if it turns off one that is on.
	Opens, Closes bool `json:",omitempty"`
	// Overrides is set if the value is false, or a 0 that the schema names as the minimum, and the field's default is another.
	Overrides bool `json:",omitempty"`
	// ForKubernetes is set if the value has the shape of a part of a Kubernetes object, such as labels, and nothing in the sample turns it off.
	ForKubernetes bool

	// ForPods is set if the field is new in an object of the sample, and has the name of one of a pod or a container, such as affinity.
	ForPods bool

	// values are the candidates. others are all further values that a field which the sample lacks could sensibly have.
	values, others []any
	put            func(any) map[string]any

	rank rank
	// madeUp is set for a value that no operator has as its default.
	madeUp bool
}

// Candidates returns whole objects with the change, the best first. They share parts with the sample, and must not be modified.
func (c Change) Candidates() []map[string]any { return c.objectsWith(c.values) }

// Others returns whole objects with other values in the field. It has none unless the change fills in a number or an enum.
func (c Change) Others() []map[string]any { return c.objectsWith(c.others) }

func (c Change) objectsWith(values []any) (objects []map[string]any) {
	for _, value := range values {
		objects = append(objects, c.put(value))
	}
	return objects
}

// rank orders the changes by how likely they are to show a bug.
type rank int

const (
	likeliest rank = iota
	likely
	usual
	unlikely
	// perNewParent is added for each object or list above the field that the sample lacks.
	perNewParent rank = 2
)

// Variations is all that [Of] has made of one sample.
type Variations struct {
	// Changes has the likeliest first.
	Changes []Change
	// Fields has those of the schema, with an embedded Kubernetes type as one.
	Fields []string
}

// Of varies a sample. Without a schema, the sample's own values stand in for one.
// Examples are further objects of its kind, whose values are tried too. Unlike made-up values, those may be addresses.
func Of(sample map[string]any, props *apiextensionsv1.JSONSchemaProps, examples ...map[string]any) (Variations, error) {
	root := &schema.Structural{}
	if props != nil {
		var internal apiextensions.JSONSchemaProps
		err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(props, &internal, nil)
		if err == nil {
			root, err = schema.NewStructural(&internal)
		}
		if err != nil {
			return Variations{}, fmt.Errorf("reading the schema: %w", err)
		}
	}
	var all Variations
	top := place{all: &all, schema: root, value: sample, put: func(object any) map[string]any { return object.(map[string]any) }}
	for _, example := range examples {
		top.examples = append(top.examples, example)
	}
	top.describe().fields()
	top.child("metadata", &schema.Structural{}, sample).metadata()
	slices.SortStableFunc(all.Changes, func(a, b Change) int { return cmp.Compare(a.rank, b.rank) })
	return all, nil
}

// place is a field of the schema, with what the sample has there.
type place struct {
	all        *Variations
	path, name string
	schema     *schema.Structural
	// value is nil if the sample lacks the field.
	value any
	// examples are the values that other objects of the kind have here.
	examples []any
	// mayBeOff is set if the object that has this field also has a switch that is not on.
	mayBeOff bool
	// put returns the whole sample with another value here, or for nil without the field.
	put      func(any) map[string]any
	optional bool
	// These are handed down to the fields below.
	guess      bool
	newParents rank
}

// propose adds a change, without the values that the field has already.
func (p place) propose(c Change, values ...any) {
	for _, value := range values {
		if !reflect.DeepEqual(value, p.value) && (p.value != nil || !reflect.DeepEqual(value, p.schema.Default.Object)) {
			c.values = append(c.values, value)
		}
	}
	c.Field, c.Guess, c.put, c.rank = p.path, c.Guess || p.guess, p.put, c.rank+p.newParents
	c.InNewObject = p.newParents > 0
	c.ForKubernetes = c.ForKubernetes && p.newParents == 0 && !p.mayBeOff
	c.ForPods = p.value == nil && p.newParents == 0 && c.madeUp && podFields.Has(p.name) && strings.HasSuffix(p.path, p.name) &&
		!strings.Contains(strings.ToLower(p.schema.Description), "deprecated")
	if p.value != nil || p.newParents > 0 {
		c.others = nil
	}
	if len(c.values) > 0 {
		p.all.Changes = append(p.all.Changes, c)
	}
}

// describe gives a field that the schema leaves open the type of the sample's value. What is done with it is then a guess.
func (p place) describe() place {
	if s := p.schema; s.XIntOrString || len(s.Properties) > 0 || s.AdditionalProperties != nil && s.AdditionalProperties.Structural != nil || s.Type != "" && s.Type != "object" {
		return p
	}
	described := &schema.Structural{Generic: p.schema.Generic, ValueValidation: p.schema.ValueValidation}
	switch value := p.value.(type) {
	case map[string]any:
		described.Type, described.Properties = "object", map[string]schema.Structural{}
		for key := range value {
			described.Properties[key] = schema.Structural{}
		}
	case []any:
		described.Type, described.Items = "array", &schema.Structural{}
	case string:
		described.Type = "string"
	case bool:
		described.Type = "boolean"
	case int64:
		described.Type = "integer"
	}
	p.schema, p.guess = described, p.guess || p.value != nil && p.path != ""
	return p
}

func (p place) vary() {
	p = p.describe()
	if p.optional && p.value != nil {
		change := Change{Name: "leave out " + p.path, rank: likeliest}
		if p.isEssential() {
			change.Guess, change.rank = true, usual
		}
		p.propose(change, nil)
	}
	known := embeddedType(p.schema)
	if known != nil || len(p.schema.Properties) == 0 {
		p.all.Fields = append(p.all.Fields, p.path)
	}
	p.copyExample()
	switch s := p.schema; {
	case known != nil:
		p.embedded(known)
	case len(validation(s).Enum) > 0:
		p.enum()
	case s.Type == "boolean":
		// A switch opens a whole feature, so it comes early however deep it lies.
		p.propose(Change{Name: "turn on " + p.path, Opens: true, Fills: p.value == nil, rank: likely - p.newParents}, true)
		isOn := p.value == true || p.newParents == 0 && s.Default.Object == true
		p.propose(Change{Name: "turn off " + p.path, Closes: isOn, Overrides: s.Default.Object == true, rank: offRank(p)}, false)
	case s.Type == "integer" || s.Type == "number":
		p.number()
	case s.Type == "string" || s.XIntOrString:
		p.text()
	case s.Type == "array":
		p.list()
	case s.AdditionalProperties != nil && s.AdditionalProperties.Structural != nil:
		p.entries()
	case s.Type == "object":
		p.empty()
		p.fields()
	}
}

// copyExample proposes the values that other objects have for a field. An object that the sample has too is left to its fields.
func (p place) copyExample() {
	const most = 3
	if p.value != nil && len(p.schema.Properties) > 0 && embeddedType(p.schema) == nil || p.schema.Type == "boolean" || len(validation(p.schema).Enum) > 0 {
		return
	}
	values := slices.DeleteFunc(slices.Clone(p.examples), func(value any) bool { return reflect.DeepEqual(value, p.value) })
	// The value may need others of its example, so it counts as a guess. One below a missing object comes after that whole object.
	p.propose(Change{Name: "copy " + p.path + " from an example", Guess: true, rank: likeliest}, values[:min(most, len(values))]...)
}

// offRank is low for a switch that is most likely off already.
func offRank(p place) rank {
	if p.value == nil && p.schema.Default.Object == nil {
		return unlikely + 1
	}
	return likely
}

// empty gives an object no more than its required fields.
func (p place) empty() {
	bare, ok := least(p.name, p.schema)
	if !ok {
		return
	}
	fields, _ := bare.(map[string]any)
	guess := p.isEssential()
	for key := range fields {
		own, _ := p.value.(map[string]any)
		if own[key] != nil {
			fields[key] = own[key]
		} else {
			guess = true
		}
	}
	p.propose(Change{Name: p.emptying(), Guess: guess, Degenerate: true, rank: likely}, bare)
}

func (p place) emptying() string {
	if p.value == nil {
		return "add an empty " + p.path
	}
	return "empty " + p.path
}

// isEssential reports whether a field is the whole spec, or holds the containers. Schemas call those optional by habit.
func (p place) isEssential() bool {
	fields, _ := p.value.(map[string]any)
	_, inTemplate, _ := unstructured.NestedFieldNoCopy(fields, "spec", "containers")
	return p.path == "spec" || fields["containers"] != nil || fields["template"] != nil || inTemplate
}

// base returns the object or the list item to make changes in, which is made up if the sample lacks it.
func (p place) base() (_ place, _ map[string]any, ok bool) {
	if fields, has := p.value.(map[string]any); has {
		return p, fields, true
	}
	made, ok := least(p.name, p.schema)
	fields, _ := made.(map[string]any)
	p.newParents += perNewParent
	p.guess = p.guess || len(fields) > 0
	return p, fields, ok && fields != nil
}

// fields varies each field of an object.
func (p place) fields() {
	p, own, ok := p.base()
	if !ok {
		p.all.Fields = append(p.all.Fields, p.path)
		return
	}
	p.mayBeOff = false
	for name, s := range p.schema.Properties {
		p.mayBeOff = p.mayBeOff || s.Type == "boolean" && own[name] != true
	}
	for _, name := range slices.Sorted(maps.Keys(p.schema.Properties)) {
		_, isObject := p.schema.Properties["metadata"]
		if (isObject || p.path == "") && (name == "apiVersion" || name == "kind" || name == "status") || p.path == "" && name == "metadata" {
			continue
		}
		p.property(name, own).vary()
	}
}

func (p place) property(name string, own map[string]any) place {
	s := p.schema.Properties[name]
	c := p.child(name, &s, own)
	c.optional = !slices.Contains(validation(p.schema).Required, name)
	return c
}

// child returns the place of one key of the object own, which stands at p.
func (p place) child(name string, s *schema.Structural, own map[string]any) place {
	c := p
	c.path, c.name, c.schema, c.value, c.optional = strings.TrimPrefix(p.path+"."+name, "."), name, s, own[name], false
	c.examples = nil
	for _, example := range p.examples {
		if fields, _ := example.(map[string]any); fields[name] != nil {
			c.examples = append(c.examples, fields[name])
		}
	}
	c.put = func(value any) map[string]any {
		fields := map[string]any{}
		maps.Copy(fields, own)
		fields[name] = value
		if value == nil {
			delete(fields, name)
		}
		maps.Copy(fields, switchesFor(name, p.schema))
		return p.put(fields)
	}
	return c
}

// metadata adds labels and annotations, which many operators pass on to their children.
func (p place) metadata() {
	own, _ := p.value.(map[string]any)
	for _, name := range []string{"labels", "annotations"} {
		c := p.child(name, &schema.Structural{}, own)
		// Labels often end up in a selector, which cannot change.
		c.propose(Change{Name: "add to " + c.path, Unordered: true, rank: map[string]rank{"labels": likeliest, "annotations": usual}[name]}, withEntries(c.value, "audit"))
	}
	// Helm and Argo CD put these on each object. An operator that passes them on may overwrite those by which it finds its own pods.
	recommended := map[string]any{}
	for _, name := range []string{"name", "instance", "component", "part-of", "managed-by"} {
		recommended["app.kubernetes.io/"+name] = "audit"
	}
	p.child("labels", &schema.Structural{}, own).propose(Change{Name: "add the recommended labels", rank: likely}, merged(own["labels"], recommended))
}

func validation(s *schema.Structural) *schema.ValueValidation {
	return cmp.Or(s.ValueValidation, &schema.ValueValidation{})
}
