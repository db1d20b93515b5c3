package compare

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/steadyenv/steadyenv/internal/api/objdiff"
)

var (
	conditionField = regexp.MustCompile(`^(status\..*onditions\[[^\]]*\])\.(\w+)$`)
	remarkField    = regexp.MustCompile(`(?i)(message|reason)$`)
)

// splitCondition returns nothing for a path that is no field of a condition.
func splitCondition(path string) (condition, field string) {
	if parts := conditionField.FindStringSubmatch(path); parts != nil {
		return parts[1], parts[2]
	}
	return "", ""
}

// IsHistory reports whether a difference only records what has happened on the way, and not what is so now.
// otherRoute is set if the operator has rightly seen other states than in the wanted run.
func (d Difference) IsHistory(otherRoute bool) bool {
	f, inStatus := d.Field, objdiff.Within(d.Field.Path, "status")
	condition, field := splitCondition(f.Path)
	switch {
	case d.Kind != Changed:
		return false
	case field == "status":
		neverSet := otherRoute && f.After == nil && !strings.HasSuffix(condition, "=Ready]") && !strings.HasSuffix(condition, "=Available]")
		return neverSet || f.Before != "True" && f.After != "True"
	case f.Before == current:
		return otherRoute && condition != ""
	case f.Before == aTime && f.After == nil, f.Before == nil && f.After == aTime:
		return inStatus || otherRoute && f.Path != "metadata.deletionTimestamp"
	}
	return condition != "" || inStatus && remarkField.MatchString(f.Path)
}

// IsOnlyForm reports whether a difference is what any Go type makes of an object: empty values come and go, and quantities are spelled anew.
func IsOnlyForm(f objdiff.Field) bool {
	before, after := fmt.Sprint(f.Before), fmt.Sprint(f.After)
	if empty := []string{"<nil>", "", "0", "0s", "false", "[]", "map[]"}; slices.Contains(empty, before) && slices.Contains(empty, after) {
		return true
	}
	x, notQuantity := resource.ParseQuantity(before)
	y, norThis := resource.ParseQuantity(after)
	d, notDuration := time.ParseDuration(before)
	e, norThat := time.ParseDuration(after)
	return errors.Join(notQuantity, norThis) == nil && x.Equal(y) || errors.Join(notDuration, norThat) == nil && d == e
}

// IsNewTime reports whether a field has only got another time, or its first one.
func IsNewTime(f objdiff.Field) bool {
	before, after := fmt.Sprint(f.Before), withoutTimes(fmt.Sprint(f.After), aTime)
	return strings.Contains(after, aTime) && (f.Before == nil || withoutTimes(before, aTime) == after)
}

// AnyItem returns a path with [*] for each item of a list.
func AnyItem(path string) string { return listItem.ReplaceAllString(path, "[*]") }
