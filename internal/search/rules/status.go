package rules

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/search/compare"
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
		Doc:      "The object is as the sample again, and its phase, its readiness or a condition about an earlier state stays as it was meanwhile.",
		Expected: "The status returns when its cause is taken back.",
		Remedy:   "Work out the phase from the spec and the children in every reconcile, and not from the last phase.",
	}
	ReadyWithoutPods = &Rule{
		Name: "ready-without-pods", Grade: Wrong, Judge: judgeReadiness,
		Doc:      "The condition Ready or Available is true while the object has pods, and none of them is ready.",
		Expected: "An object is not ready while none of its pods is.",
		Remedy:   "Read the status of the workloads before you set the condition, and watch them.",
	}
	DoneThoughFailed = &Rule{
		Name: "done-though-failed", Grade: Wrong, Judge: judgeFailedJobs,
		Doc:      "A Job has failed, the operator makes no other in its place, and the status becomes what it is after a success.",
		Expected: "After a failed Job, the operator tries again or says so.",
		Remedy:   "Look at the Job's condition Complete, and not only at whether it has ended.",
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
	for name, condition := range facts.Conditions(object) {
		summary[statusOfCondition(name)] = condition["status"]
	}
	return summary
}

func statusOfCondition(name string) string { return "status.conditions[type=" + name + "].status" }

func judgeRecovery(x evidence.Exhibit, step int) (all []Finding) {
	direct, ok := converges(x, step)
	if !ok || len(x.EditsAt(step)) > 0 {
		return nil
	}
	s := x.Case.Sample
	now, meanwhile, usual := summaryOf(x.Sample(step)), summaryOf(x.Sample(step-1)), summaryOf(direct.Sample(s.CreateStep()))
	readiness, _ := facts.Readiness(x.Sample(step))
	for name := range facts.Conditions(x.Sample(step)) {
		if name != readiness && !isOutdated(x, step, name, usual[statusOfCondition(name)]) {
			delete(now, statusOfCondition(name))
		}
	}
	for _, field := range slices.Sorted(maps.Keys(now)) {
		if value, isText := now[field].(string); isText && value == meanwhile[field] && value != usual[field] {
			all = append(all, aboutSample(x, field, fmt.Sprintf("the field %s stays %s %s", field, value, occasion(x, step)),
				fmt.Sprintf("%s stays %q, and does not return to %s", field, value, objdiff.Show(usual[field]))))
		}
	}
	return all
}

// isOutdated reports whether a condition still quotes an error that the operator has got over, or says the opposite of
// the plain sample's. The latter does not count if a change of the spec has turned it, since it may record that change.
func isOutdated(x evidence.Exhibit, step int, name string, usual any) bool {
	condition := facts.Conditions(x.Sample(step))[name]
	message, _ := condition["message"].(string)
	isQuoted := func(o facts.Outcome) bool {
		return message != "" && (strings.Contains(message, o.Error) || strings.HasSuffix(o.Error, message))
	}
	isAsAtFirst := facts.Conditions(x.Sample(x.Case.Sample.CreateStep()))[name]["status"] == condition["status"]
	isOpposite := usual != nil && (usual == "True") != (condition["status"] == "True")
	return isOpposite && (isAsAtFirst || x.Plan.Step(step).Action == plan.Wait) || !x.HasTrouble(step) && slices.ContainsFunc(x.Failing(step-1), isQuoted)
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

func judgeFailedJobs(x evidence.Exhibit, step int) []Finding {
	s := x.Case.Sample
	// The plain run is no success if the operator could not get at what the Job has done.
	if x.Plan.Step(step).Pods != plan.JobsFail || x.Plain().OutOfReach(s.CreateStep()) != "" || x.HasTrouble(step) ||
		x.Warning(step) != "" || x.Run.State(step).CountCreated(facts.Jobs) > x.Plain().Run.End().CountCreated(facts.Jobs) {
		return nil
	}
	isAsAfterSuccess := func(step int) bool {
		return !slices.ContainsFunc(x.Compare(step, s.Creating(), s.CreateStep()), func(d compare.Difference) bool {
			return evidence.KeyOf(d.ID) == s.Object.Key()
		})
	}
	for _, record := range x.Run.During(step) {
		if record.Change == nil || record.Change.Resource != facts.Jobs {
			continue
		}
		job := &unstructured.Unstructured{Object: codec.Fields(record.Change.After)}
		if facts.Conditions(job)["Failed"]["status"] == "True" && isAsAfterSuccess(step) && !isAsAfterSuccess(step-1) {
			f := aboutSample(x, "status", fmt.Sprintf("the %s looks done although its Job has failed", s.Object.Kind()),
				fmt.Sprintf("%s has failed, no other Job is made in its place, and the status is the same as after a success", record.Change.Object))
			f.Focus = record.Seq
			return []Finding{f}
		}
	}
	return nil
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
