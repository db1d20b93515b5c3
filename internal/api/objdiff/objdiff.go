// Package objdiff names the fields in which two unstructured objects differ.
package objdiff

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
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
