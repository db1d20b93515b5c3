package rules

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

// The rules about other versions of the API, and of the operator.
var (
	VersionLosesField = &Rule{
		Name: "version-loses-field", Grade: Wrong, Judge: judgeVersions,
		Doc:      "An object changes, or is refused, when a client reads it in another served version and writes it back.",
		Expected: "A client of any served version loses nothing.",
		Remedy:   "Convert the field, or keep it in an annotation of the version that lacks it.",
	}
	UpgradeDisturbs = &Rule{
		Name: "upgrade-disturbs", Grade: Wrong, Judge: judgeUpgrade,
		Doc:      "The new release replaces a child of the previous one, or changes a pod template, which restarts the pods.",
		Expected: "An upgrade of the operator leaves what runs alone.",
		Remedy:   "Keep what the previous release has made until the user next changes the spec.",
	}
	UpgradeFreezes = &Rule{
		Name: "upgrade-freezes", Grade: Stuck, Judge: judgeOldObject,
		Doc:      "An object that was created under the previous release can no longer be updated.",
		Expected: "Old objects accept the changes that new ones do.",
		Remedy:   "Give the new field a default, or make it optional.",
	}
)

func judgeVersions(x evidence.Exhibit, step int) (all []Finding) {
	for _, loss := range x.Run.Steps[step].Losses {
		lost := func(field, headline, text string) {
			f := aboutSample(x, field, headline, text)
			f.Field, f.Message = strings.TrimSpace(loss.Version+" "+unitOf(field)), loss.Error
			f.Cause = fmt.Sprint("conversion of ", f.Object.Resource, " to ", loss.Version, loss.Error)
			all = append(all, f)
		}
		if loss.Error != "" {
			lost("", "the object cannot be used in version "+loss.Version, fmt.Sprintf("it cannot be read and written back as %s: %.300s", loss.Version, loss.Error))
		}
		for _, field := range loss.Fields {
			lost(compare.AnyItem(field.Path), fmt.Sprintf("a client of version %s loses %s", loss.Version, field.Path),
				fmt.Sprintf("reading it as %s and writing it back changes %s", loss.Version, field))
		}
	}
	return all
}

func judgeUpgrade(x evidence.Exhibit, step int) (all []Finding) {
	if x.Plan.Step(step).Action != plan.Upgrade {
		return nil
	}
	for _, key := range x.Children(step - 1) {
		before, after, child := x.Run.State(step-1).Get(key), x.Run.State(step).Get(key), aKind(x, key.Resource)
		if after == nil || after.GetUID() != before.GetUID() {
			all = append(all, about(x, key, "", "the upgrade deletes or replaces "+child, fmt.Sprintf("the new release deletes or replaces %s", key)))
			continue
		}
		for _, field := range objdiff.Changes(before.Object, after.Object) {
			if objdiff.Within(field.Path, "spec.template") {
				all = append(all, about(x, key, field.Path, "the upgrade restarts the pods of "+child,
					fmt.Sprintf("the new release changes the pod template of %s, which restarts its pods: %s", key, field)))
			}
		}
	}
	return all
}

func judgeOldObject(x evidence.Exhibit, step int) (all []Finding) {
	refusals := x.Run.Steps[step].Refusals
	if x.Plan.Step(step-1).Action != plan.Upgrade || len(refusals) == 0 {
		return nil
	}
	refusal := refusals[slices.Min(slices.Collect(maps.Keys(refusals)))]
	return []Finding{aboutSample(x, "", "an object of the previous release can no longer be updated", fmt.Sprintf("it can no longer be updated: %.300s", refusal))}
}
