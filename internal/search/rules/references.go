package rules

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/samples"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
)

// ReferenceDangles is the rule about what the children name. The plain sample proves that most references are meant to resolve.
var ReferenceDangles = &Rule{
	Name: "reference-dangles", Grade: Wrong, Judge: judgeReferences,
	Doc: "A child names a port, a Secret or its key, a ConfigMap, a claim, an account or a Service that exists for the sample, and not for this spec. " +
		"An autoscaler's workload and an Ingress's Service must always exist.",
	Expected: "What a child names exists.",
	Remedy:   "Decide in one place whether the thing is made, and name it only then.",
}

// isVaried reports whether a step has given the sample a spec with edits, and the operator has had no trouble with that.
func isVaried(x evidence.Exhibit, step int) bool {
	return x.SetsSpec(step) && len(x.EditsAt(step)) > 0 && x.Sample(step) != nil && x.IsFair(step) && !x.HasNewTrouble(step)
}

// isPlainCreation reports whether a step is the one in which the sample's own case creates it.
func isPlainCreation(x evidence.Exhibit, step int) bool {
	return step == x.Case.Sample.CreateStep() && x.Case.Plan.String() == x.Case.Sample.Creating().String()
}

func judgeReferences(x evidence.Exhibit, step int) (all []Finding) {
	if !isVaried(x, step) && (!isPlainCreation(x, step) || x.Sample(step) == nil) {
		return nil
	}
	usuallyDefined, usualReferences := x.Plain().Run.End().Names()
	defined, references := x.Run.State(step).Names()
	spec := facts.Content(x.Sample(step))
	for _, r := range references {
		// If the spec itself has the name, then the user has asked for it.
		if defined.Has(r.Name) || samples.Mentions(spec, r.Text) {
			continue
		}
		why := "which exists for the sample and not for this spec"
		switch {
		case r.Sort == facts.PortNumber && !movesPort(spec, defined.Difference(usuallyDefined)):
			continue
		case usuallyDefined.Has(r.Name):
		case isForAnotherChild(x, step, r) && (isPlainCreation(x, step) || !slices.Contains(usualReferences, r)):
			why = "which the operator does not make"
		default:
			continue
		}
		f := about(x, r.By, "", fmt.Sprintf("%s names %s that does not exist", aKind(x, r.By.Resource), aKind(x, r.Sort)),
			fmt.Sprintf("%s names the %s %s, %s", r.By, x.KindOf(r.Sort), r.Text, why))
		f.Field = r.Sort + "/" + x.WithoutName(r.Text)
		if named, _, _ := strings.Cut(r.Text, "/"); r.Sort != facts.PortName && r.Sort != facts.PortNumber {
			f.Witnesses = []history.Object{{Resource: r.Sort, Namespace: r.By.Namespace, Name: named}}
		}
		all = append(all, f)
	}
	slices.SortFunc(all, func(a, b Finding) int { return strings.Compare(a.Text, b.Text) })
	return all
}

// movesPort reports whether the operator has given a container a new port. A container need not list the
// ports on which it listens, so a list that is only shorter, or that the spec itself has, shows nothing.
func movesPort(spec map[string]any, added sets.Set[facts.Name]) bool {
	listsPorts := false
	samples.Walk(spec, func(key string, _ any) { listsPorts = listsPorts || key == "containerPort" })
	return !listsPorts && slices.ContainsFunc(added.UnsortedList(), func(n facts.Name) bool { return n.Sort == facts.PortNumber })
}

// isForAnotherChild reports whether a reference is an autoscaler's to a workload or an Ingress's to a Service, and the operator has got as far as making such children.
func isForAnotherChild(x evidence.Exhibit, step int, r facts.Reference) bool {
	isBackend := r.By.Resource == "ingresses.networking.k8s.io" && r.Sort == "services" && strings.HasSuffix(r.Path, ".service.name")
	return x.Unready() == "" && slices.ContainsFunc(x.Children(step), func(key history.Object) bool {
		return isBackend && key.Resource == r.Sort || r.Path == facts.ScaleTarget && facts.IsWorkload(key.Resource) && !facts.IsJob(key)
	})
}
