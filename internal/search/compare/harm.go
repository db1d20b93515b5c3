package compare

import (
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/control/store"
)

var (
	conditionField = regexp.MustCompile(`^(status\..*onditions\[[^\]]*\])\.(\w+)$`)
	remarkField    = regexp.MustCompile(`(?i)(message|reason|error)$`)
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

// HoldsDataOrWork reports whether something is lost, or done twice, if an object of a resource is made again.
// Nothing tells that of a custom resource, so it is assumed.
func HoldsDataOrWork(resource string) bool {
	return !store.IsBuiltIn(schema.ParseGroupResource(resource).Group) || slices.Contains([]string{
		"namespaces", "secrets", "persistentvolumeclaims", "persistentvolumes", "customresourcedefinitions.apiextensions.k8s.io",
		"pods", "replicationcontrollers", "replicasets.apps", "deployments.apps", "statefulsets.apps", "daemonsets.apps", "jobs.batch", "cronjobs.batch",
	}, resource)
}
