// Package objdiff names the fields in which two unstructured objects differ.
package objdiff

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	gocmp "github.com/google/go-cmp/cmp"
)

// Field is one difference. A value is nil where the field is missing.
type Field struct {
	// Path is spelled like spec.ports[0].name, or by [Changes] like spec.ports[name=web].port.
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

// Fields returns the differences, apart from the bookkeeping that changes with every write.
func Fields(before, after map[string]any) []Field {
	var r reporter
	gocmp.Equal(before, after, gocmp.Reporter(&r))
	return slices.DeleteFunc(r.fields, isBookkeeping)
}

func isBookkeeping(f Field) bool {
	return Within(f.Path, "metadata.resourceVersion") || Within(f.Path, "metadata.managedFields") || Within(f.Path, "metadata.generation")
}

// Within reports whether path is the field, or a part of it.
func Within(path, field string) bool {
	rest, ok := strings.CutPrefix(path, field)
	return ok && (rest == "" || rest[0] == '.' || rest[0] == '[')
}

type reporter struct {
	path   gocmp.Path
	fields []Field
}

func (r *reporter) PushStep(step gocmp.PathStep) { r.path = append(r.path, step) }
func (r *reporter) PopStep()                     { r.path = r.path[:len(r.path)-1] }

func (r *reporter) Report(result gocmp.Result) {
	if result.Equal() {
		return
	}
	var path strings.Builder
	for _, step := range r.path {
		switch step := step.(type) {
		case gocmp.MapIndex:
			fmt.Fprintf(&path, ".%v", step.Key())
		case gocmp.SliceIndex:
			before, after := step.SplitKeys() // -1 where an item is missing
			fmt.Fprintf(&path, "[%d]", max(before, after))
		}
	}
	before, after := r.path.Last().Values()
	r.fields = append(r.fields, Field{strings.TrimPrefix(path.String(), "."), plain(before), plain(after)})
}

func plain(v reflect.Value) any {
	if !v.IsValid() {
		return nil
	}
	return v.Interface()
}
