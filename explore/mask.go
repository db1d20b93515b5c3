package explore

import (
	"regexp"

	"github.com/steadyenv/steadyenv/internal/api/objdiff"
)

var listIndex = regexp.MustCompile(`\[\d+\]`)

func (m Mask) selects(id objectID) bool {
	return (m.Resource == "" || m.Resource == id.resource.String() || m.Resource == id.resource.Resource) && (m.Name == "" || m.Name == id.name)
}

// covers also holds for a map that one side lacks, if all in it is masked.
func (m Mask) covers(f objdiff.Field) bool {
	if objdiff.Within(f.Path, m.Field) || objdiff.Within(listIndex.ReplaceAllString(f.Path, "[*]"), m.Field) {
		return true
	}
	fields, _ := f.Before.(map[string]any)
	if f.Before == nil {
		fields, _ = f.After.(map[string]any)
	}
	for key := range fields {
		if !m.covers(objdiff.Field{Path: f.Path + "." + key, Before: fields[key]}) {
			return false
		}
	}
	return len(fields) > 0 && (f.Before == nil || f.After == nil)
}
