// Package manifest reads Kubernetes objects from YAML and JSON files as
// people save them.
package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// Object is one document, or one item of a List.
type Object struct {
	APIVersion, Kind string
	JSON             []byte
	Meta             metav1.ObjectMeta // set by Select
	Unlisted         bool              // as its [File]
	File             string            // where it was read; set by Load and Read
}

// Into decodes the object.
func (o Object) Into(target any) error { return kjson.Unmarshal(o.JSON, target) }

// ErrTemplate is the cause for a file that Helm has not rendered.
var ErrTemplate = errors.New("this is an unrendered Helm template; render it with `helm template` first")

var templateAction = regexp.MustCompile(`(?m)^\s*\{\{|[:-] \{\{`)

var helmExpression = regexp.MustCompile(`\{\{[^}]*(\.(Values|Release|Chart)\b|\b(include|template) )`)

// HasTemplate reports whether text has an expression of Helm's.
func HasTemplate(text []byte) bool { return helmExpression.Match(text) }

// Text returns a file's content as UTF-8, without a byte order mark.
func Text(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return text, err
}

// Parse returns the objects in data, with Lists and arrays flattened. Documents that
// are empty or are no Kubernetes objects are passed over.
func Parse(data []byte) ([]Object, error) {
	text, err := Text(data)
	if err != nil {
		return nil, err
	}
	// The decoder would find only the first document of such a file.
	if bytes.ContainsRune(text, '\r') && !bytes.ContainsRune(text, '\n') {
		return nil, errors.New("its lines end with a bare CR; save it with LF or CRLF")
	}
	if err := checkAliases(text); err != nil {
		return nil, err
	}
	decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), 4096)
	var objects []Object
	for n := 1; ; n++ {
		var doc json.RawMessage
		err := decoder.Decode(&doc)
		if errors.Is(err, io.EOF) {
			return objects, checkSeparators(text)
		}
		if err == nil && depth(doc) > maxDepth {
			return nil, fmt.Errorf("document %d is nested more than %d levels deep", n, maxDepth)
		}
		if err == nil {
			objects, err = flatten(objects, doc, Object{})
		}
		if err != nil && templateAction.Match(text) {
			return nil, fmt.Errorf("%w (document %d: %w)", ErrTemplate, n, err)
		}
		if err != nil {
			return nil, fmt.Errorf("broken YAML or JSON in document %d: %w", n, err)
		}
	}
}

// checkSeparators refuses two objects in one YAML document, of which the decoder would keep only one.
// An object shows as a kind, or as a YAML mapping in braces, at the indentation of the document's first line.
func checkSeparators(text []byte) error {
	number, first, indent := 0, 0, -1
	for line := range bytes.Lines(text) {
		number++
		content := bytes.TrimLeft(line, " \r\n")
		if bytes.HasPrefix(line, []byte("---")) {
			first, indent = 0, -1
		} else if indent < 0 && len(content) > 0 && content[0] != '#' {
			indent = len(line) - len(content)
		}
		if len(line)-len(content) != indent || !objectStart.Match(content) {
			continue
		}
		if first > 0 {
			return fmt.Errorf("lines %d and %d belong to two objects; put a line with --- between them", first, number)
		}
		first = number
	}
	return nil
}

var objectStart = regexp.MustCompile(`^(kind|\{ *\w+):`)

// flatten appends doc or its items. The items of a typed list carry no kind,
// and get that of implied.
func flatten(objects []Object, doc []byte, implied Object) ([]Object, error) {
	if bytes.HasPrefix(doc, []byte("[")) {
		// An array may also be a JSON patch or plain data, so only its items that have an apiVersion count.
		items, err := flattenItems(nil, doc, Object{})
		return append(objects, slices.DeleteFunc(items, func(o Object) bool { return o.APIVersion == "" })...), err
	}
	if !bytes.HasPrefix(doc, []byte("{")) {
		return objects, nil
	}
	var head struct {
		APIVersion string          `json:"apiVersion"`
		Kind       string          `json:"kind"`
		Items      json.RawMessage `json:"items"`
	}
	if err := kjson.Unmarshal(doc, &head); err != nil {
		return nil, err
	}
	if head.Kind == "" && implied.Kind != "" {
		head.APIVersion, head.Kind = implied.APIVersion, implied.Kind
	}
	itemKind, isList := strings.CutSuffix(head.Kind, "List")
	if !isList || head.Items == nil {
		return append(objects, Object{APIVersion: head.APIVersion, Kind: head.Kind, JSON: doc}), nil
	}
	return flattenItems(objects, head.Items, Object{APIVersion: head.APIVersion, Kind: itemKind})
}

func flattenItems(objects []Object, array []byte, implied Object) ([]Object, error) {
	var items []json.RawMessage
	err := json.Unmarshal(array, &items)
	for i := 0; i < len(items) && err == nil; i++ {
		objects, err = flatten(objects, items[i], implied)
	}
	return objects, err
}
