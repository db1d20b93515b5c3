package objdiff

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	gocmp "github.com/google/go-cmp/cmp"
)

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

// keyed is a list whose items have been named, like "type=Ready".
type keyed map[string]any

// namesBy returns the names of a list's items, if key tells them all apart.
func namesBy(key string, list []any) (names []string, ok bool) {
	seen := make(map[string]bool, len(list))
	for _, item := range list {
		fields, _ := item.(map[string]any)
		switch fields[key].(type) {
		case string, int64, float64:
		default:
			return nil, false
		}
		name := fmt.Sprintf("%s=%v", key, fields[key])
		if seen[name] {
			return nil, false
		}
		names, seen[name] = append(names, name), true
	}
	return names, true
}

// keyOf returns the field that names the items of both lists, or "".
func keyOf(before, after any) string {
	x, isList := before.([]any)
	y, alsoList := after.([]any)
	if !isList || !alsoList || len(x)+len(y) == 0 {
		return ""
	}
	for _, key := range listKeys {
		_, namesBefore := namesBy(key, x)
		if _, namesAfter := namesBy(key, y); namesBefore && namesAfter {
			return key
		}
	}
	return ""
}

// beginsWith is false for most lists that key does not name, and quick.
func beginsWith(key string, value any) bool {
	list, isList := value.([]any)
	if len(list) == 0 {
		return isList
	}
	first, _ := list[0].(map[string]any)
	return first[key] != nil
}

func valuesAt(step gocmp.PathStep) (before, after any) {
	x, y := step.Values()
	return plain(x), plain(y)
}

var options = func() gocmp.Options {
	// Most of an object is unchanged, and go-cmp would take a hundred times as long to find that.
	all := gocmp.Options{gocmp.FilterPath(func(p gocmp.Path) bool { return reflect.DeepEqual(valuesAt(p.Last())) }, gocmp.Ignore())}
	for _, key := range listKeys {
		applies := func(p gocmp.Path) bool {
			before, after := valuesAt(p.Last())
			return beginsWith(key, before) && beginsWith(key, after) && keyOf(before, after) == key
		}
		all = append(all, gocmp.FilterPath(applies, gocmp.Transformer(key, func(list []any) keyed {
			names, _ := namesBy(key, list)
			items := keyed{}
			for i, name := range names {
				items[name] = list[i]
			}
			return items
		})))
	}
	return all
}()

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

func (r *reporter) PopStep() { r.path = r.path[:len(r.path)-1] }

func (r *reporter) PushStep(step gocmp.PathStep) {
	if transform, ok := step.(gocmp.Transform); ok {
		x, y := valuesAt(r.path.Last())
		before, _ := namesBy(transform.Name(), x.([]any))
		after, _ := namesBy(transform.Name(), y.([]any))
		if !slices.Equal(alsoIn(before, after), alsoIn(after, before)) {
			r.fields = append(r.fields, Field{r.spelled() + "[order]", strings.Join(before, " "), strings.Join(after, " ")})
		}
	}
	r.path = append(r.path, step)
}

func alsoIn(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !slices.Contains(others, name) })
}

func (r *reporter) spelled() string {
	path := r.prefix
	for i, step := range r.path {
		switch step := step.(type) {
		case gocmp.MapIndex:
			if _, isItem := r.path[i-1].(gocmp.Transform); isItem {
				path += "[" + step.Key().String() + "]"
			} else {
				path += "." + step.Key().String()
			}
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
