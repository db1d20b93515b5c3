package secrets

import (
	"encoding/base64"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/steadyenv/steadyenv/internal/api/objdiff"
)

// Hider replaces the values of Secrets. Its zero value knows none, and only escapes control characters.
type Hider struct {
	known   []*Known
	numbers map[string]objdiff.Hidden // nil if values are not told apart
}

// NewHider returns a hider that writes "(a secret)" for every value. It is safe for concurrent use.
func NewHider(known ...*Known) Hider { return Hider{known: known} }

// Numbered returns a hider that writes "(secret 1)" for the first value that it meets, and so on, so that
// a reader still sees which are equal. It is not safe for concurrent use.
func (h Hider) Numbered() Hider { return Hider{known: h.known, numbers: map[string]objdiff.Hidden{}} }

// With returns a hider that also knows what others do.
func (h Hider) With(others ...Hider) Hider {
	for _, other := range others {
		h.known = slices.Concat(h.known, other.known)
	}
	return h
}

func (h Hider) standIn(value string) objdiff.Hidden {
	if h.numbers == nil {
		return "(a secret)"
	}
	if h.numbers[value] == "" {
		h.numbers[value] = objdiff.Hidden(fmt.Sprintf("(secret %d)", len(h.numbers)+1))
	}
	return h.numbers[value]
}

var controlCharacters = regexp.MustCompile(`[^\P{Cc}\n\t]+`)

// Hide returns a text that is safe to print: it has no value of a Secret, and no control character but line feeds and tabs.
func (h Hider) Hide(text string) string {
	return controlCharacters.ReplaceAllStringFunc(strings.ReplaceAll(h.replace(text), "\r\n", "\n"), func(found string) string {
		return strings.Trim(strconv.Quote(found), `"`)
	})
}

func (h Hider) replace(text string) string {
	matches := map[int]match{}
	for _, k := range h.known {
		k.find(text, matches)
	}
	var out strings.Builder
	done := 0
	for _, at := range slices.Sorted(maps.Keys(matches)) {
		out.WriteString(text[min(done, at):at] + string(h.standIn(matches[at].value)))
		done = max(done, at+matches[at].length)
	}
	return out.String() + text[done:]
}

// HideIn takes the values out of a decoded object: all of a Secret's own, however short, and the copies in any object.
func (h Hider) HideIn(object map[string]any, isSecret bool) {
	for _, path := range objdiff.SecretParts {
		part, _, _ := unstructured.NestedFieldNoCopy(object, path...)
		if values, ok := part.(map[string]any); ok && isSecret {
			for _, key := range slices.Sorted(maps.Keys(values)) {
				value, _ := values[key].(string)
				if decoded, err := base64.StdEncoding.DecodeString(value); err == nil && path[0] == "data" {
					value = string(decoded)
				}
				values[key] = h.standIn(value)
			}
		}
	}
	h.hideCopies(object)
}

func (h Hider) hideCopies(value any) any {
	switch value := value.(type) {
	case string:
		return h.replace(value)
	case []any:
		for i := range value {
			value[i] = h.hideCopies(value[i])
		}
	case map[string]any:
		for key := range value {
			value[key] = h.hideCopies(value[key])
		}
	}
	return value
}

// Wrap returns an error that wraps err, and whose text is safe to print. It returns nil for nil.
func (h Hider) Wrap(err error) error {
	if err == nil {
		return nil
	}
	return &hiddenError{err, h}
}

type hiddenError struct {
	err   error
	hider Hider
}

func (e *hiddenError) Error() string { return e.hider.Hide(e.err.Error()) }
func (e *hiddenError) Unwrap() error { return e.err }
