package story

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
)

const secrets = "secrets"

// shortestSecret is the length from which a value is also looked for outside its Secret. A shorter one would match by chance.
const shortestSecret = 6

// Secrets hides the values of Secrets behind numbers, so that a reader still sees which are equal.
type Secrets struct {
	numbers  map[string]objdiff.Hidden
	replacer *strings.Replacer // nil if there is nothing to look for
}

func findSecrets(records []*history.Record, further []Object) *Secrets {
	found := slices.Clone(further)
	objects := map[history.Object]bool{}
	for _, r := range records {
		if r.Change == nil && r.Request == nil {
			continue
		}
		o := placeOf(r).Object
		objects[o] = true
		switch {
		case o.Resource != secrets:
		case r.Change != nil:
			found = append(found, decode(r.Change.Before), decode(r.Change.After))
		default:
			found = append(found, decode(r.Request.Body))
		}
	}
	s := &Secrets{numbers: map[string]objdiff.Hidden{}}
	for _, secret := range found {
		for _, part := range []string{"data", "stringData"} {
			for _, key := range slices.Sorted(maps.Keys(secret.part(part))) {
				s.number(plainValue(part, secret.text(part, key)))
			}
		}
	}
	// Secrets also hold words such as "postgres". One that is part of an object's name is public already.
	var names strings.Builder
	for o := range objects {
		names.WriteString(o.String() + "\n")
	}
	var pairs []string
	for _, value := range slices.SortedFunc(maps.Keys(s.numbers), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
		if trimmed := strings.TrimSpace(value); len(trimmed) >= shortestSecret && !strings.Contains(names.String(), trimmed) {
			hidden, quoted := string(s.numbers[value]), fmt.Sprintf("%q", trimmed)
			pairs = append(pairs, trimmed, hidden, quoted[1:len(quoted)-1], hidden, base64.StdEncoding.EncodeToString([]byte(value)), hidden)
		}
	}
	if len(pairs) > 0 {
		s.replacer = strings.NewReplacer(pairs...)
	}
	return s
}

func plainValue(part, value string) string {
	if decoded, err := base64.StdEncoding.DecodeString(value); err == nil && part == "data" {
		return string(decoded)
	}
	return value
}

func (s *Secrets) number(value string) objdiff.Hidden {
	if s.numbers[value] == "" {
		s.numbers[value] = objdiff.Hidden(fmt.Sprintf("(secret %d)", len(s.numbers)+1))
	}
	return s.numbers[value]
}

// Hide returns text without the values of the Secrets.
func (s *Secrets) Hide(text string) string {
	if s.replacer == nil || len(text) < shortestSecret {
		return text
	}
	return s.replacer.Replace(text)
}

// HideIn takes the values out of an object: all of a Secret's own, and the copies in any object.
func (s *Secrets) HideIn(object Object, isSecret bool) {
	if isSecret {
		for _, path := range objdiff.SecretParts {
			values := object.part(path...)
			for key := range values {
				values[key] = s.number(plainValue(path[0], values.text(key)))
			}
		}
	}
	if s.replacer != nil {
		s.hideCopies(map[string]any(object))
	}
}

func (s *Secrets) hideCopies(value any) any {
	switch value := value.(type) {
	case string:
		return s.Hide(value)
	case []any:
		for i := range value {
			value[i] = s.hideCopies(value[i])
		}
	case map[string]any:
		for key := range value {
			value[key] = s.hideCopies(value[key])
		}
	}
	return value
}
