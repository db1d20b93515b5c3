// Package objdiff names the fields in which two unstructured objects differ.
package objdiff

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	gocmp "github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Field is one difference. A value is nil where the field is missing.
type Field struct {
	// Path is spelled like spec.args[0], or in a list with keys like spec.ports[name=web].port.
	Path          string
	Before, After any
}

func (f Field) String() string {
	return fmt.Sprintf("%s: %s -> %s", f.Path, Show(f.Before), Show(f.After))
}

// Show returns a value in short.
func Show(value any) string {
	if value == nil {
		return "(none)"
	}
	if hidden, ok := value.(Hidden); ok {
		return string(hidden)
	}
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // it was decoded from JSON
	text := strings.TrimSpace(out.String())
	if len(text) > 120 {
		return fmt.Sprintf("%.117s...", text)
	}
	return text
}

// isBookkeeping is true for what changes with every write.
func isBookkeeping(f Field) bool {
	return Within(f.Path, "metadata.resourceVersion") || Within(f.Path, "metadata.managedFields") || Within(f.Path, "metadata.generation")
}

// Within reports whether path is the field, or a part of it.
func Within(path, field string) bool {
	rest, ok := strings.CutPrefix(path, field)
	return ok && (rest == "" || rest[0] == '.' || rest[0] == '[')
}

func plain(v reflect.Value) any {
	if !v.IsValid() {
		return nil
	}
	return v.Interface()
}

// Hidden stands in for a value that must not be shown. [Show] does not quote it.
type Hidden string

// Changes returns the differences as a person would name them. A list's items
// are matched and named by their keys, where they have some, and a new order of
// them is one more field, whose path ends in [order]. A map that one side lacks
// is given field by field. A Secret's values are [Hidden].
func Changes(before, after map[string]any) []Field {
	fields := slices.DeleteFunc(compare("", before, after), isBookkeeping)
	if !IsSecret(before) && !IsSecret(after) {
		return fields
	}
	for i, f := range fields {
		if slices.ContainsFunc(SecretParts, func(part []string) bool { return Within(f.Path, strings.Join(part, ".")) }) {
			fields[i].Before, fields[i].After = hide(f.Before, "(a secret)"), hide(f.After, "(a new secret)")
		}
	}
	return fields
}

// SecretParts are the maps that hold a Secret's values. Tools such as kubectl copy them into annotations.
var SecretParts = [][]string{{"data"}, {"stringData"}, {"metadata", "annotations"}}

// IsSecret reports whether an object says that it is one.
func IsSecret(object map[string]any) bool {
	return object["kind"] == "Secret" && object["apiVersion"] == "v1"
}

func hide(value any, as Hidden) any {
	if _, hidden := value.(Hidden); hidden || value == nil {
		return value
	}
	return as
}

// listKeys are the fields that name the items of Kubernetes' lists, the commonest first.
var listKeys = []string{"name", "type", "key", "id", "mountPath", "containerPort", "port", "ip", "groupName"}

// itemsBy returns the names that a key gives to a list's items, and the items by name. It leaves out an item that lacks the key.
func itemsBy(key string, list []any) (names []string, items map[string]any) {
	items = map[string]any{}
	for _, item := range list {
		switch fields, _ := item.(map[string]any); fields[key].(type) {
		case string, int64, float64:
			name := fmt.Sprintf("%s=%v", key, fields[key])
			names, items[name] = append(names, name), item
		}
	}
	return names, items
}

// keyOf returns the field that names the items of both lists, or "".
func keyOf(before, after any) string {
	x, isList := before.([]any)
	y, alsoList := after.([]any)
	if !isList || !alsoList || len(x)+len(y) == 0 {
		return ""
	}
	for _, key := range listKeys {
		_, oldItems := itemsBy(key, x)
		if _, newItems := itemsBy(key, y); len(oldItems) == len(x) && len(newItems) == len(y) {
			return key
		}
	}
	return ""
}

func valuesAt(step gocmp.PathStep) (before, after any) {
	x, y := step.Values()
	return plain(x), plain(y)
}

var options = gocmp.Options{
	// Most of an object is unchanged, and go-cmp would take a hundred times as long to find that.
	gocmp.FilterPath(func(p gocmp.Path) bool { return reflect.DeepEqual(valuesAt(p.Last())) }, gocmp.Ignore()),
	// A list with keys is reported whole, and compareItems then matches its items.
	gocmp.FilterValues(func(x, y []any) bool { return keyOf(x, y) != "" }, gocmp.Comparer(func(x, y []any) bool { return reflect.DeepEqual(x, y) })),
}

// compareItems compares two lists whose items have names, such as "type=Ready".
func compareItems(path string, before, after []any) (fields []Field) {
	key := keyOf(before, after)
	oldNames, oldItems := itemsBy(key, before)
	newNames, newItems := itemsBy(key, after)
	if !slices.Equal(alsoIn(oldNames, newNames), alsoIn(newNames, oldNames)) {
		fields = append(fields, Field{path + "[order]", strings.Join(oldNames, " "), strings.Join(newNames, " ")})
	}
	for _, name := range sets.List(sets.New(oldNames...).Insert(newNames...)) {
		fields = append(fields, compare(path+"["+name+"]", oldItems[name], newItems[name])...)
	}
	return fields
}

func compare(prefix string, before, after any) []Field {
	r := reporter{prefix: prefix}
	gocmp.Equal(before, after, options, gocmp.Reporter(&r))
	return r.fields
}

type reporter struct {
	prefix string
	path   gocmp.Path
	fields []Field
}

func (r *reporter) PushStep(step gocmp.PathStep) { r.path = append(r.path, step) }
func (r *reporter) PopStep()                     { r.path = r.path[:len(r.path)-1] }

func alsoIn(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !slices.Contains(others, name) })
}

func (r *reporter) spelled() string {
	path := r.prefix
	for _, step := range r.path {
		switch step := step.(type) {
		case gocmp.MapIndex:
			path += "." + step.Key().String()
		case gocmp.SliceIndex:
			before, after := step.SplitKeys() // -1 where an item is missing
			path += fmt.Sprintf("[%d]", max(before, after))
		}
	}
	return strings.TrimPrefix(path, ".")
}

func (r *reporter) Report(result gocmp.Result) {
	if result.Equal() {
		return
	}
	before, after := valuesAt(r.path.Last())
	switch {
	case keyOf(before, after) != "":
		r.fields = append(r.fields, compareItems(r.spelled(), before.([]any), after.([]any))...)
	case before == nil && emptied(after) != nil:
		r.fields = append(r.fields, compare(r.spelled(), emptied(after), after)...)
	case after == nil && emptied(before) != nil:
		r.fields = append(r.fields, compare(r.spelled(), before, emptied(before))...)
	case before != nil || after != nil:
		r.fields = append(r.fields, Field{r.spelled(), before, after})
	}
}

// emptied returns an empty value of the same type, for one whose parts have names. Otherwise it returns nil.
func emptied(value any) any {
	if fields, _ := value.(map[string]any); len(fields) > 0 {
		return map[string]any{}
	}
	if keyOf(value, value) != "" {
		return []any{}
	}
	return nil
}
