package excuses

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/api/samples"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/api/vary"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/played"
	"github.com/steadyenv/steadyenv/internal/search/rules"
)

// The excuses for what an operator rightly leaves as it is.
var (
	KeptData = &Excuse{
		Name: "kept-data", Rules: []*rules.Rule{rules.ChildLeftOver, rules.ChildLeaked, rules.ChangeIgnored}, Applies: when(holdsData),
		Doc: "The child is a volume, a claim or a namespace, or a Secret whose values are new in each run, so that it could not be made again. " +
			"Such a Secret may also keep a value that the spec no longer gives.",
		Reason: "volumes, namespaces and generated Secrets stay when they are no longer needed",
	}
	ReleasedChild = &Excuse{
		Name: "released-child", Rules: []*rules.Rule{rules.ChildLeftOver}, Applies: when(isReleased),
		Doc:    "In that step the operator has taken the child's owner reference away, or has scaled it to zero.",
		Reason: "the operator keeps some children on purpose when they are no longer needed",
	}
	UnsetField = &Excuse{
		Name: "unset-field", Rules: []*rules.Rule{rules.ChangeIgnored}, Applies: when(isLeftUnset),
		Doc:    "For that spec the operator creates the workload without its replicas, or it never sets the imagePullPolicy.",
		Reason: "some fields are left to an autoscaler or to the server's default",
	}
	RunningWork = &Excuse{
		Name: "running-work", Rules: routesAnd(rules.RaceEndsWrong),
		Doc:    "The child is a Job or what only Jobs read, or a field of a pod differs. Kubernetes' own controllers leave those as they are too.",
		Reason: "running pods and Jobs are left as they are when the spec changes",
		Applies: when(func(f rules.Finding) bool {
			isField, isChanged := f.Difference.Kind == compare.Changed, f.Plan.Tolerant || f.Plan.Step(f.Step).Action == plan.Change
			isJob := f.Object.Resource == facts.Jobs && (isField || f.Rule != rules.RaceEndsWrong)
			return isChanged && (isJob || isField && (f.Object.Resource == "pods" || isReadOnlyByJobs(f)))
		}),
	}
	FinishedWork = &Excuse{
		Name: "finished-work", Rules: routesAnd(rules.StatusNotRecovered, rules.GenerationBehind, rules.RaceEndsWrong, rules.ChildLost),
		Doc:    "Before the change, the object has said that its work is over, as a Job or a pod does. The phase Failed counts if the plain sample comes to an end.",
		Reason: "an object whose work is over follows no more changes",
		Applies: when(func(f rules.Finding) bool {
			before := f.Sample(f.Step - 1)
			hasFailed := facts.Status(before)["phase"] == "Failed" && facts.HasFinished(f.Plain().Sample(f.Case.Sample.CreateStep()))
			return (f.Plan.Step(f.Step).Action == plan.Change || f.Rule == rules.ChildLost) && (facts.HasFinished(before) || hasFailed)
		}),
	}
	SharedChild = &Excuse{
		Name: "shared-child", Rules: []*rules.Rule{rules.ChildLeaked}, Applies: when(isShared),
		Doc:    "The child has a living owner, or an object of another name gets the very same child without naming it.",
		Reason: "objects that may be shared stay after a deletion",
	}
	FixedField = &Excuse{
		Name: "fixed-field", Rules: []*rules.Rule{rules.ChangeIgnored}, Applies: saying(refusalOfUpdate),
		Doc:    "The server refuses a dry run of the update that would put the child right.",
		Reason: "some fields of a child cannot change at all",
	}
)

// isReadOnlyByJobs reports whether the finding is about a ConfigMap or Secret that a Job names, and no workload that goes on.
func isReadOnlyByJobs(f rules.Finding) bool {
	if f.Object.Resource != "configmaps" && f.Object.Resource != secrets.Resource {
		return false
	}
	readers := f.Run.State(f.Step).WorkloadsNaming(evidence.KeyOf(f.Object))
	return len(readers) > 0 && len(slices.DeleteFunc(readers, facts.IsJob)) == 0
}

func holdsData(f rules.Finding) bool {
	if child := objectOf(f); child == nil || child.GetDeletionTimestamp() != nil {
		return false
	}
	if f.Rule == rules.ChangeIgnored && (f.Object.Resource != secrets.Resource || !objdiff.Within(f.Field, "data") || !takesAway(f)) {
		return false
	}
	if s := f.Case.Sample; f.Object.Resource == secrets.Resource && len(f.Case.Edits) > 0 {
		// A Secret that only the varied sample gets shows its chance in a second run of that.
		f.Baseline(f.Nth(s.Direct(f.Case.Edits...), 1).Plan, s.CreateStep())
	}
	return facts.HoldsData(f.Object.Resource) || f.Object.Resource == secrets.Resource && f.Known().IsDrawn(f.Object, "data")
}

func isLeftUnset(f rules.Finding) bool {
	key, path := evidence.KeyOf(f.Object), f.Difference.Field.Path
	if path != "spec.replicas" && !strings.HasSuffix(path, ".imagePullPolicy") {
		return false
	}
	// The server has filled in the field if the object after a step has it, and the request that created the object did not.
	isDefault := func(x evidence.Exhibit, step int) bool {
		stored := x.Run.State(step).Get(key)
		return stored != nil && slices.ContainsFunc(x.Run.Own(x.Run.Records), func(r *history.Record) bool {
			isFilledIn := func(field objdiff.Field) bool { return field.Path == path && field.Before == nil }
			isCreation := r.Request != nil && r.Request.Object == key && r.Request.Code == http.StatusCreated
			return isCreation && slices.ContainsFunc(objdiff.Changes(codec.Fields(r.Request.Body), stored.Object), isFilledIn)
		})
	}
	isAsCreated := !slices.ContainsFunc(f.Run.Records, func(r *history.Record) bool {
		return r.Change != nil && r.Change.Object == key && slices.ContainsFunc(played.Fields(r.Change), func(field objdiff.Field) bool { return field.Path == path })
	})
	return isDefault(f.First(*f.Against), f.AgainstStep) && (path == "spec.replicas" || isAsCreated && isDefault(f.Exhibit, f.Step))
}

// takesAway reports whether the step of a finding has only removed fields from the sample's spec.
func takesAway(f rules.Finding) bool {
	sample := f.Case.Sample.Object
	before, after := sample.With(f.EditsAt(f.Step-1)...), sample.With(f.EditsAt(f.Step)...)
	fields := objdiff.Changes(before.Content, after.Content)
	return len(fields) > 0 && !slices.ContainsFunc(fields, func(field objdiff.Field) bool { return field.After != nil })
}

func isReleased(f rules.Finding) bool {
	now, before := objectOf(f), f.Run.State(f.Step-1).Get(evidence.KeyOf(f.Object))
	if now == nil || before == nil {
		return false
	}
	had, _, _ := unstructured.NestedInt64(before.Object, "spec", "replicas")
	has, _, _ := unstructured.NestedInt64(now.Object, "spec", "replicas")
	return len(now.GetOwnerReferences()) < len(before.GetOwnerReferences()) || had > 0 && has == 0
}

func isShared(f rules.Finding) bool {
	s, child := f.Case.Sample, objectOf(f)
	if child == nil || child.GetDeletionTimestamp() != nil {
		return false
	}
	if slices.ContainsFunc(child.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return f.Run.State(f.Step).Deleted[owner.UID].By == "" }) {
		return true
	}
	if samples.Mentions(facts.Content(s.Object.Unstructured()), child.GetName()) {
		return false
	}
	// A kind that allows only one name cannot show that the child is its own.
	renamed := f.First(s.Renamed("neighbour", f.EditsAt(f.Step)...)).Run
	return !renamed.IsSound() || renamed.End().Get(evidence.KeyOf(f.Object)) != nil
}

// refusalOfUpdate tries the updates for all the fields that differ after the finding's step in one run.
func refusalOfUpdate(f rules.Finding) string {
	own, isPossible := tryingUpdate(f, f.Difference)
	if !isPossible {
		return ""
	}
	tries := map[string]plan.Step{own.Name: own}
	for _, d := range f.Compare(f.Step, *f.Against, f.AgainstStep) {
		if try, isPossible := tryingUpdate(f, d); isPossible && d.Kind == compare.Changed && d.ID.Resource != "pods" && evidence.KeyOf(d.ID) != f.Case.Sample.Object.Key() {
			tries[try.Name] = try
		}
	}
	p, ownStep := f.Plan.UpTo(f.Step), 0
	for _, name := range slices.Sorted(maps.Keys(tries)) {
		if p = p.Then(tries[name]); name == own.Name {
			ownStep = len(p.Steps)
		}
	}
	probe := f.First(p).Run
	if !probe.Passed(ownStep) || probe.Steps[ownStep].Refusals[0] == "" {
		return ""
	}
	return fmt.Sprintf("the server says: %.200s", probe.Steps[ownStep].Refusals[0])
}

// tryingUpdate returns the step that asks the server whether it would accept the update that puts a difference right.
func tryingUpdate(f rules.Finding, d compare.Difference) (_ plan.Step, isPossible bool) {
	key, parts := evidence.KeyOf(d.ID), strings.FieldsFunc(d.Field.Path, func(r rune) bool { return r == '.' || r == '[' })
	now, wanted := f.Run.State(f.Step).Get(key), f.First(*f.Against).Run.State(f.AgainstStep).Get(key)
	if now == nil || wanted == nil || len(parts) == 0 || parts[0] == "metadata" || parts[0] == "status" {
		return plan.Step{}, false
	}
	// The update sets one whole field of the spec, or one beside the spec.
	from, to, field := map[string]any{parts[0]: now.Object[parts[0]]}, map[string]any{parts[0]: wanted.Object[parts[0]]}, parts[0]
	if parts[0] == "spec" && len(parts) > 1 {
		only := func(object *unstructured.Unstructured) map[string]any {
			value, _, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", parts[1])
			return map[string]any{"spec": map[string]any{parts[1]: value}}
		}
		from, to, field = only(now), only(wanted), "spec."+parts[1]
	}
	return plan.Step{
		Action: plan.TryChange, Name: fmt.Sprintf("try to change %s of %s", field, key),
		Objects: []plan.Object{{Content: now.Object, Resource: key.Resource}}, Edits: []plan.Edit{plan.NewEdit(vary.Change{}, from, to)},
	}, true
}
