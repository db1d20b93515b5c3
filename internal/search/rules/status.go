package rules

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

// The rules that a status is true.
var (
	GenerationBehind = &Rule{
		Name: "generation-behind", Grade: Wrong, Judge: judgeGeneration,
		Doc:      "The status has an observedGeneration, which stays behind the object's generation.",
		Expected: "observedGeneration is current once the operator has finished.",
		Remedy:   "Set it in every reconcile, also in one that changes nothing else.",
	}
	StatusNotRecovered = &Rule{
		Name: "status-not-recovered", Grade: Stuck, Judge: judgeRecovery,
		Doc:      "The object is as the sample again, and its phase or its readiness stays as it was meanwhile.",
		Expected: "The status returns when its cause is taken back.",
		Remedy:   "Work out the phase from the spec and the children in every reconcile, and not from the last phase.",
	}
	ReadyWithoutPods = &Rule{
		Name: "ready-without-pods", Grade: Wrong, Judge: judgeReadiness,
		Doc:      "The condition Ready or Available is true while the object has pods, and none of them is ready.",
		Expected: "An object is not ready while none of its pods is.",
		Remedy:   "Read the status of the workloads before you set the condition, and watch them.",
	}
	StatusDependsOnRoute = &Rule{
		Name: "status-depends-on-route", Grade: Wrong, Judge: judgeCounts,
		Doc:      "A count in the status stays when all pods stop being ready, although it is 0 if they never were.",
		Expected: "The status is the same by every route to one state of the pods.",
		Remedy:   "Write the count in every reconcile, also when it falls.",
	}
)

func judgeGeneration(x evidence.Exhibit, step int) []Finding {
	sample := x.Sample(step)
	observed, field := facts.ObservedGeneration(sample)
	if !x.SetsSpec(step) || observed == 0 || observed >= sample.GetGeneration() || x.HasTrouble(step) || !x.IsFair(step) {
		return nil
	}
	return []Finding{aboutSample(x, field, "the status's observedGeneration stays behind after a change", fmt.Sprintf(
		"%s of %s stays at %d, and its generation is %d, so whoever waits for it waits for ever", field, x.Case.Sample.Object.Title(), observed, sample.GetGeneration()))}
}

// summaryOf returns the fields by which an object sums up its state, as Kubernetes' own kinds do.
func summaryOf(object *unstructured.Unstructured) map[string]any {
	summary := map[string]any{"status.phase": facts.Status(object)["phase"], "status.state": facts.Status(object)["state"]}
	if condition, _ := facts.Readiness(object); condition != "" {
		summary["status.conditions[type="+condition+"].status"] = facts.Conditions(object)[condition]["status"]
	}
	return summary
}

func judgeRecovery(x evidence.Exhibit, step int) (all []Finding) {
	direct, ok := converges(x, step)
	if !ok || len(x.EditsAt(step)) > 0 {
		return nil
	}
	now, meanwhile, usual := summaryOf(x.Sample(step)), summaryOf(x.Sample(step-1)), summaryOf(direct.Sample(x.Case.Sample.CreateStep()))
	for _, field := range slices.Sorted(maps.Keys(now)) {
		if value, isText := now[field].(string); isText && value == meanwhile[field] && value != usual[field] {
			all = append(all, aboutSample(x, field, fmt.Sprintf("the field %s stays %s %s", field, value, occasion(x, step)),
				fmt.Sprintf("%s stays %q, and does not return to %s", field, value, objdiff.Show(usual[field]))))
		}
	}
	return all
}

// hasNoReadyPod reports whether a step has kept all pods from being ready, although the plain sample has ready ones.
func hasNoReadyPod(x evidence.Exhibit, step int) bool {
	pods, state := x.Plan.Step(step).Pods, x.Run.State(step)
	all := func(*unstructured.Unstructured) bool { return true }
	return (pods == plan.PodsHeld || pods == plan.PodsUnready) && len(state.Pods(all)) > 0 && len(state.Pods(facts.IsReady)) == 0 &&
		len(x.Plain().Run.End().Pods(facts.IsReady)) > 0
}

func judgeReadiness(x evidence.Exhibit, step int) []Finding {
	condition, ready := facts.Readiness(x.Sample(step))
	if !ready || !hasNoReadyPod(x, step) {
		return nil
	}
	headline := fmt.Sprintf("the %s says %s while none of its pods is ready", x.Case.Sample.Object.Kind(), condition)
	return []Finding{aboutSample(x, "status.conditions[type="+condition+"]", headline,
		fmt.Sprintf("the condition %s is True, and all its pods %s", condition, x.Plan.Step(step).Pods))}
}

func judgeCounts(x evidence.Exhibit, step int) (all []Finding) {
	s := x.Case.Sample
	if step <= s.CreateStep() || x.Plan.Step(step).Pods != plan.PodsUnready || !hasNoReadyPod(x, step) {
		return nil
	}
	now, whileReady := facts.Status(x.Sample(step)), facts.Status(x.Sample(step-1))
	for _, name := range slices.Sorted(maps.Keys(now)) {
		count, _ := now[name].(int64)
		if count <= 0 || int(count) > len(x.Run.State(step-1).Pods(facts.IsReady)) || name == "observedGeneration" || count != whileReady[name] {
			continue
		}
		never := x.First(s.CreatingWith(plan.PodsUnready))
		if usual, _ := facts.Status(never.Sample(s.CreateStep()))[name].(int64); usual == 0 && never.Run.IsSound() {
			all = append(all, aboutSample(x, "status."+name, fmt.Sprintf("the count status.%s stays at %d when no pod is ready any more", name, count),
				fmt.Sprintf("status.%s stays %d when all pods stop being ready, and is 0 if they never were", name, count)))
		}
	}
	return all
}
