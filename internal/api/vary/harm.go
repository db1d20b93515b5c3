package vary

import (
	"encoding/base64"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Garble changes something that an operator usually sets in a child, and reports whether there was any.
func Garble(child *unstructured.Unstructured) bool {
	if editData(child, func(string, string) string { return "garbled" }) {
		return true
	}
	edited := false
	if replicas, has, _ := unstructured.NestedInt64(child.Object, "spec", "replicas"); has {
		edited = unstructured.SetNestedField(child.Object, replicas+1, "spec", "replicas") == nil
	}
	if child.GetKind() == "Service" {
		selector, _, _ := unstructured.NestedStringMap(child.Object, "spec", "selector")
		for key := range selector {
			edited = unstructured.SetNestedField(child.Object, "garbled", "spec", "selector", key) == nil
		}
	}
	for _, list := range []string{"rules", "subjects"} {
		if _, has := child.Object[list]; has {
			child.Object[list], edited = []any{}, true
		}
	}
	containers, _, _ := unstructured.NestedSlice(child.Object, "spec", "template", "spec", "containers")
	if len(containers) > 0 && child.GetKind() != "Job" { // a Job's template is immutable
		if first, ok := containers[0].(map[string]any); ok {
			first["image"] = "example.com/garbled"
			edited = unstructured.SetNestedSlice(child.Object, containers, "spec", "template", "spec", "containers") == nil
		}
	}
	return edited
}

// editData edits each value of a ConfigMap or Secret, and reports whether there was any.
func editData(object *unstructured.Unstructured, edit func(key, value string) string) bool {
	data, _ := object.Object["data"].(map[string]any)
	for key, value := range data {
		text, _ := value.(string)
		data[key] = edit(key, text)
		if object.GetKind() == "Secret" {
			plain, _ := base64.StdEncoding.DecodeString(text) // the server has encoded it
			data[key] = base64.StdEncoding.EncodeToString([]byte(edit(key, string(plain))))
		}
	}
	return len(data) > 0
}

// Nudge changes each value of a ConfigMap or Secret to another that is likely to be as valid.
func Nudge(object *unstructured.Unstructured) { editData(object, nudged) }

// nudged returns another value that is likely to be as valid.
func nudged(key, value string) string {
	n, err := strconv.Atoi(value)
	switch {
	case IsAddress(key, value) || strings.Contains(strings.ToLower(key), "port"):
		return value
	case err == nil:
		return strconv.Itoa(n + 1)
	case strings.ContainsAny(value, "\n{"):
		return value + "\n"
	}
	return value + "2"
}
