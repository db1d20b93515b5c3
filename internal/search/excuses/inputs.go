package excuses

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/api/samples"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/rules"
)

// The excuses that blame the cluster, or what a case has given the operator.
var (
	MissingService = &Excuse{
		Name: "missing-service", Unjudged: true, Rules: []*rules.Rule{rules.ReconcileFails, rules.FieldNeverWorks, rules.DeletionStuck, rules.NeverSettles, rules.WriteLoop},
		Doc: "The error is about a connection, a simulated pod's containers, or a program or kind that is missing. " +
			"An operator that never rests or times out counts too, if the fence refuses its dials, and so does any error for a found example that fails as it is.",
		Reason:  "some cases were not judged, since the operator needs something that the cluster lacks",
		Applies: saying(lack),
	}
	UncalledWebhook = &Excuse{
		Name: "uncalled-webhook", Unjudged: true, Applies: when(mightBeRefused),
		Rules: routesAnd(rules.Panic, rules.OperatorExits, rules.WriteLoop, rules.NeverSettles, rules.WriteRefused, rules.ReconcileFails,
			rules.FieldNeverWorks, rules.StatusNotRecovered, rules.GenerationBehind, rules.ReferenceDangles, rules.ServiceSelectsNothing),
		Doc:    "The operator has webhooks for the kind that the cluster does not call. What a change leaves behind is still judged.",
		Reason: "some specs and changes were not judged, since the operator's webhooks, which the cluster does not call, might refuse them",
	}
	DegenerateInput = &Excuse{
		Name: "degenerate-input", Grade: rules.Minor, Rules: []*rules.Rule{rules.WriteRefused}, Applies: when(isDegenerate),
		Doc: "The input is one that hardly anybody writes, such as an empty reference or a name of 63 characters, and its only harm is a refused child. " +
			"A replay of that one case shows it as a finding.",
		Reason: "a degenerate input leads to a child that the server refuses",
	}
	RefusedOpenly = &Excuse{
		Name: "refused-openly", Applies: saying(objection),
		Rules: routesAnd(rules.ReconcileFails, rules.DeletionStuck, rules.GenerationBehind, rules.NeighboursCollide, rules.ReferenceDangles,
			rules.FieldReachesNothing, rules.ScaledToZero, rules.ChildLost, rules.PodsKeepOldValue),
		Doc: "The operator answers the step with a new Warning event, or with a condition such as Ready that is true for the sample and now is not. " +
			"For a deletion only an event counts.",
		Reason: "the operator refuses some steps, and says so",
	}
	MadeUpValue = &Excuse{
		Name: "made-up-value", Applies: when(cannotUse),
		Rules: routesAnd(rules.WriteRefused, rules.ReconcileFails, rules.NeverSettles, rules.ChildLost, rules.GenerationBehind, rules.ReferenceDangles),
		Doc: "The operator cannot use the spec even if the object is created so. " +
			"For a child or a dead informer, the schema must not vouch for the value and no other must fail alike, or the spec itself must name what is not found. " +
			"A malformed text counts too, as does a generated Secret that a case has harmed.",
		Reason: "the operator cannot use some values that the server accepts",
	}
	DeprecatedVersion = &Excuse{
		Name: "deprecated-version", Rules: []*rules.Rule{rules.VersionLosesField},
		Doc:    "The CRD marks the version as deprecated.",
		Reason: "a deprecated version cannot hold all that the others can",
		Applies: when(func(f rules.Finding) bool {
			version, _, _ := strings.Cut(f.Field, " ")
			return slices.Contains(f.Case.Sample.Deprecated, version)
		}),
	}
)

// unanswered matches the errors of package context and of gRPC for a call that has got no answer. They do not name the address.
var unanswered = regexp.MustCompile(`context deadline exceeded|code = (Unavailable|DeadlineExceeded)`)

func lack(f rules.Finding) string {
	neverRests := f.Rule == rules.NeverSettles || f.Rule == rules.WriteLoop && objdiff.Within(f.Field, "status")
	if address := f.OutOfReach(f.Step); address != "" && (neverRests || unanswered.MatchString(f.Message)) {
		return "a stand-in for " + f.PlainText(address)
	}
	known := facts.Lack(f.PlainText(f.Message))
	isError := f.Rule == rules.ReconcileFails || f.Rule == rules.FieldNeverWorks
	if known == "" && isError && f.Case.Sample.Found && (!f.HasNewTrouble(f.Step) || f.UnexplainedFailure() != "" || failsAtRest(f)) {
		return "something that is not known, since the project's own example fails here"
	}
	return known
}

// failsAtRest reports whether the plain sample comes to the finding's error too, once the operator has looked at it often enough.
func failsAtRest(f rules.Finding) bool {
	s := f.Case.Sample
	resting := f.First(s.Resting())
	return resting.Run.Passed(s.CreateStep()+1) && slices.ContainsFunc(resting.Failing(s.CreateStep()+1), func(o facts.Outcome) bool {
		return resting.Gist(o.Error) == f.Gist(f.Message)
	})
}

func mightBeRefused(f rules.Finding) bool {
	s, isChange := f.Case.Sample, f.Plan.Step(f.Step).Action == plan.Change
	_, isCopy := f.CopyAt(f.Step)
	if slices.Contains(routes, f.Rule) {
		// A webhook keeps a field as it is, or a number from going down. It does not forbid taking away what was added on request.
		leftBehind := f.Rule == rules.ChildLeftOver || f.Rule == rules.ChangeIgnored && f.Difference.Field.Before == nil
		return s.UncalledValidating && isChange && !leftBehind
	}
	return (s.UncalledValidating || s.UncalledMutating) && (isChange || isCopy || len(f.EditsAt(f.Step)) > 0)
}

func isDegenerate(f rules.Finding) bool {
	_, isCopy := f.CopyAt(f.Step)
	edits := f.EditsAt(f.Step)
	// An object that a case has made up lacks what anybody would write into it, such as the name in a reference.
	isBare := len(edits) == 1 && (edits[0].Degenerate || edits[0].InNewObject && strings.Contains(f.Message, field.ErrorTypeRequired.String()))
	return !f.Replayed && (isCopy && f.Step == f.Case.Sample.CreateStep() || isBare && failsWhenCreatedSo(f))
}

// failsWhenCreatedSo reports whether the operator has trouble with the spec itself, and not only with the change to it.
func failsWhenCreatedSo(f rules.Finding) bool {
	s, edits := f.Case.Sample, f.EditsAt(f.Step)
	direct := f.First(s.Direct(edits...))
	return len(edits) > 0 && (direct.HasNewTrouble(s.CreateStep()) || !direct.Run.Passed(s.CreateStep()))
}

func objection(f rules.Finding) string {
	second, isCopy := f.CopyAt(f.Step)
	var said string
	switch {
	case f.Rule == rules.DeletionStuck:
		// An operator may warn of every error. If it fails for want of its inputs, that is no refusal.
		if f.Message == "" || f.IsFair(f.Step) {
			said = f.Warning(f.Step)
		}
	case f.Rule == rules.ChildLost: // that it is not ready without the child is no refusal
		said = f.Warning(f.Step)
	case isCopy && f.Rule == rules.NeighboursCollide && f.Message != "": // the first one is unharmed
		said = f.ObjectionIn(f.Run.State(f.Step).Get(second), f.Step)
	case isCopy:
		said = f.Warning(f.Step)
	case len(f.EditsAt(f.Step)) > 0, f.Run.Steps[f.Step].Target.Resource == secrets.Resource: // what a Secret held may be lost for good
		said = f.Objection(f.Step)
	case f.Plan.Step(f.Step).Action == plan.Change && f.Objection(f.Step-1) == "" && !f.HasNewTrouble(f.Step-1):
		// The operator may refuse to go back to the sample, but it may not merely stay with an earlier refusal.
		said = f.Objection(f.Step)
	}
	if said == "" {
		return ""
	}
	return "it says so in " + said
}

// These patterns have the value that the server refuses, and the name to which a child refers in vain.
var (
	refusedValue = regexp.MustCompile(`Invalid value: "?([^":]+)"?:`)
	danglingName = regexp.MustCompile(`Not found: "([^"]+)"`)
)

// stopsAtMissingInput reports whether the operator's last request for a new sample has been for a missing object that only the edited spec names.
func stopsAtMissingInput(x evidence.Exhibit) bool {
	s := x.Case.Sample
	for _, r := range slices.Backward(x.Run.Own(x.Run.During(s.CreateStep()))) {
		if w := r.Request; w != nil && w.Reconcile != 0 && !w.Cached && w.Object != s.Object.Key() && !facts.IsEvent(w.Object) {
			isNew := samples.Mentions(facts.Content(x.Sample(s.CreateStep())), w.Name) && !samples.Mentions(facts.Content(s.Object.Unstructured()), w.Name)
			return w.Verb == "get" && w.Code == http.StatusNotFound && isNew
		}
	}
	return false
}

// hasLostSecret reports whether the step has harmed a Secret with random values, which the operator has no way to get back.
func hasLostSecret(f rules.Finding) bool {
	target := f.Run.Steps[f.Step].Target
	return f.Plan.Step(f.Step).Target != "" && target.Resource == secrets.Resource && f.Known().IsDrawn(f.IDOf(target), "data")
}

func cannotUse(f rules.Finding) bool {
	edits := f.EditsAt(f.Step)
	_, isCopy := f.CopyAt(f.Step)
	switch {
	case slices.ContainsFunc(edits, func(e plan.Edit) bool { return e.Malformed }):
		return true
	case f.Rule == rules.GenerationBehind, f.Rule == rules.ReferenceDangles, f.Rule == rules.ChildMissing, f.Rule == rules.ChangeIgnored:
		return false
	case f.Rule == rules.ChildLeftOver:
		return len(edits) > 0 && stopsAtMissingInput(f.First(f.Case.Sample.Direct(edits...)))
	case f.Rule == rules.ChildLost:
		return hasLostSecret(f)
	case f.Rule == rules.ReconcileFails:
		return isCopy || failsWhenCreatedSo(f) || hasLostSecret(f)
	case f.Rule == rules.WriteRefused && f.Run.At(f.Focus).Request.Code == http.StatusConflict:
		return false // the server has accepted that very child
	case isCopy:
		// A copy has the sample's values, of which some must be unique, such as a node port.
		value := refusedValue.FindStringSubmatch(f.Message)
		return value != nil && strings.Contains(fmt.Sprint(facts.Content(f.Case.Sample.Object.Unstructured())), value[1])
	}
	// An edit may take away a volume that the spec itself still mounts.
	name := danglingName.FindStringSubmatch(f.Message)
	contradictsItself := name != nil && samples.Mentions(facts.Content(f.Case.Sample.Object.With(edits...).Unstructured()), name[1])
	if contradictsItself {
		return failsWhenCreatedSo(f)
	}
	return len(edits) == 1 && edits[0].Guess && failsWhenCreatedSo(f) && !isRefusedWithEveryValue(f, edits[0])
}

// isRefusedWithEveryValue reports whether a child is refused for other values of the edit's field too, so that the made-up one is not to blame.
func isRefusedWithEveryValue(f rules.Finding, edit plan.Edit) (isRefused bool) {
	isSame := func(other rules.Finding) bool { return other.Object == f.Object && other.Field == f.Field }
	for other := range f.WithOtherValues(edit) {
		if isRefused = slices.ContainsFunc(rules.Troubles(other, f.Case.Sample.CreateStep()), isSame); !isRefused {
			break
		}
	}
	return isRefused
}
