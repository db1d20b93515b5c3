package propose

import (
	"slices"
	"strings"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/samples"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/api/vary"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

// repairCases deletes and edits each child, and changes each input. A restart then shows what the operator has missed.
func (a *Audit) repairCases(s *subject) (cases []plan.Case) {
	step, names := s.CreateStep(), s.plain.Names()
	add := func(kind string, steps ...plan.Step) {
		cases = append(cases, s.Case(kind, steps[0].Name, s.Creating().Then(steps...)))
	}
	for _, key := range s.plain.Children(step) {
		target := names.PlainText(key.String())
		if key.Resource == "namespaces" || !a.isFirst(s.Object.Kind(), s.plain.WithoutName(target)) {
			continue
		}
		add("repair", plan.Damaging(plan.Delete, "delete", target)...)
		if vary.Garble(s.plain.Run.End().Get(key).DeepCopy()) {
			add("repair", plan.Damaging(plan.Garble, "edit", target)...)
		}
	}
	for _, input := range s.inputs() {
		change := plan.Step{Action: plan.Nudge, Name: "change " + input.Key().String(), Objects: []plan.Object{input}}
		if input.Resource == secrets.Resource || input.Resource == "configmaps" {
			add("inputs", change, plan.Restarting)
			continue
		}
		all, _ := vary.Of(input.Content, a.Schema(input)) // an input whose schema cannot be read is not changed
		if i := slices.IndexFunc(all.Changes, func(c vary.Change) bool { return c.Ordinary }); i >= 0 {
			change.Action, change.Edits = plan.Change, []plan.Edit{plan.NewEdit(all.Changes[i], input.Content, all.Changes[i].Candidates()[0])}
			add("inputs", change, plan.Restarting)
		}
	}
	return cases
}

// referred returns what the sample needs, but for namespaces.
func (s *subject) referred() []plan.Object {
	return slices.DeleteFunc(slices.Clone(s.Needs), func(o plan.Object) bool { return o.Resource == "namespaces" })
}

// inputs returns what the sample needs, and the Secrets and ConfigMaps that the operator has read and not made.
func (s *subject) inputs() []plan.Object {
	inputs, r := s.referred(), s.plain.Run
	for _, record := range r.Own(r.During(s.CreateStep())) {
		get := record.Request
		if get == nil || get.Verb != "get" || !get.Accepted() || r.End().Objects[get.Object] != nil {
			continue
		}
		kind := map[string]string{secrets.Resource: "Secret", "configmaps": "ConfigMap"}[get.Resource]
		if kind != "" && !slices.ContainsFunc(inputs, func(o plan.Object) bool { return o.Key() == get.Object }) {
			inputs = append(inputs, plan.Object{Resource: get.Resource, Content: map[string]any{"apiVersion": "v1", "kind": kind}}.Moved(get.Namespace, get.Name))
		}
	}
	return inputs
}

const createAgain = "delete and create again"

// deletionCases deletes the sample, and has it come and go in each order with what it needs.
func (a *Audit) deletionCases(s *subject) []plan.Case {
	again := plan.Step{Action: plan.Create, Name: "create it again", Objects: []plan.Object{s.Object}, Converges: true}
	cases := []plan.Case{
		s.Case("deletion", "delete", s.Creating().Then(s.Deleting())),
		s.Case("deletion", createAgain, s.Creating().Then(s.Deleting(), again)),
	}
	referred := s.referred()
	if len(referred) == 0 {
		return cases
	}
	provide := plan.Step{Action: plan.Create, Name: "create what it needs", Objects: referred, Converges: true}
	withdraw := plan.Step{Action: plan.Delete, Name: "delete what it needs", Objects: slices.Clone(referred)}
	slices.Reverse(withdraw.Objects)
	lacking := s.Creating().Then()
	lacking.Steps[0] = plan.Step{Action: plan.Wait, Name: "create nothing that it needs"}
	return append(cases,
		s.Case("deletion", "delete after what it needs", s.Creating().Then(withdraw, s.Deleting())),
		s.Case("deletion", "delete while it lacks what it needs", lacking.Then(s.Deleting())),
		s.Case("inputs", "create before what it needs", lacking.Then(provide)),
		s.Case("inputs", "replace what it needs", s.Creating().Then(withdraw, provide)))
}

// neighbourCases adds a second object of the kind, and deletes that again.
func (a *Audit) neighbourCases(s *subject) (cases []plan.Case) {
	step, own := s.CreateStep(), s.Object.Key()
	children := s.plain.Children(step)
	// A copy rightly collides where its spec names the same child, or works on something that it has not made.
	named := namedBy(s.Object, children)
	borrowed := slices.ContainsFunc(s.plain.ChildChanges(step), func(r *history.Record) bool {
		return s.plain.Run.End().Objects[r.Change.Object].Creator == history.Test
	})
	singleton := own.Namespace == "" && !slices.ContainsFunc(children, func(key history.Object) bool { return strings.Contains(key.Name, own.Name) })
	if len(children) == 0 || borrowed || singleton || !a.isFirst(s.Object.Kind(), "neighbours") {
		return nil
	}
	add := func(where string, copies ...plan.Object) plan.Step {
		creation := plan.Step{Action: plan.Create, Name: "create a copy " + where, Objects: copies}
		cases = append(cases, s.Case("deletion", "add a copy "+where, s.Creating().Then(
			creation, plan.Step{Action: plan.Delete, Name: "delete the copy", Objects: copies[len(copies)-1:]})))
		return creation
	}
	if second := s.renamedCopy(children); !slices.ContainsFunc(namedBy(second, children), func(key history.Object) bool { return key.Name != own.Name }) {
		creation := add("under another name", second)
		if slices.ContainsFunc(children, func(key history.Object) bool { return s.mayBeShared(key) && !slices.Contains(named, key) }) {
			cases = append(cases, s.Case("deletion", "add a copy, and delete the first", s.Creating().Then(creation, s.Deleting(), plan.Restarting)))
		}
	}
	if own.Namespace != "" && (len(named) == 0 || !slices.ContainsFunc(children, func(key history.Object) bool { return key.Namespace != own.Namespace })) {
		var copies []plan.Object
		for _, o := range append(slices.Clone(s.Needs), s.Object) {
			if o.Key().Namespace == own.Namespace {
				copies = append(copies, o.Moved("neighbour", o.Key().Name))
			}
		}
		add("in another namespace", copies...)
	}
	return cases
}

// namedBy returns the children whose names are in an object's content.
func namedBy(o plan.Object, children []history.Object) []history.Object {
	content := facts.Content(o.Unstructured())
	return slices.DeleteFunc(slices.Clone(children), func(key history.Object) bool { return !samples.Mentions(content, key.Name) })
}

// renamedCopy returns the sample under another name, and with other names for the children that its fields name.
func (s *subject) renamedCopy(children []history.Object) plan.Object {
	second := s.Object.Moved(s.Object.Key().Namespace, "neighbour")
	samples.Walk([]any{second.Content["spec"]}, func(_ string, part any) {
		fields, _ := part.(map[string]any)
		for field, value := range fields {
			name, _ := value.(string)
			isInput := slices.ContainsFunc(s.Needs, func(need plan.Object) bool { return need.Key().Name == name })
			if !isInput && slices.ContainsFunc(children, func(key history.Object) bool { return key.Name == name }) {
				fields[field] = name + "2"
			}
		}
	})
	return second
}

// mayBeShared reports whether a child goes with its owner, although its name is not made of the sample's.
func (s *subject) mayBeShared(child history.Object) bool {
	return len(s.plain.Run.End().Get(child).GetOwnerReferences()) > 0 && !strings.Contains(child.Name, s.Object.Key().Name)
}

// podCases has the sample's Jobs fail, and its pods never start, fail after they were ready, and get stuck in a rollout.
func (a *Audit) podCases(s *subject) (cases []plan.Case) {
	const rollouts = 3
	end := s.plain.Run.End()
	if s.Pods == plan.PodsRun && end.CountCreated(facts.Jobs) > 0 {
		failure := plan.Step{Action: plan.Wait, Name: "have its first Jobs fail", Pods: plan.JobsFail}
		cases = append(cases, s.Case("jobs", failure.Name, s.CreatingWith(plan.PodsHeld).Then(failure)))
	}
	if len(end.Pods(facts.IsReady)) == 0 || len(end.Pods(facts.IsPending)) > 0 {
		return cases
	}
	recovery := plan.Step{Action: plan.Wait, Name: "let the pods run", Pods: plan.PodsRun, Converges: true}
	deletion := s.Deleting()
	deletion.Name, deletion.Pods = "delete it, and let pods start", plan.PodsRun // a Job that cleans up may run
	cases = append(cases,
		s.Case("pods", "hold its first pods", s.CreatingWith(plan.PodsHeld).Then(recovery)),
		s.Case("pods", "have its pods fail", s.Creating().Then(plan.Step{Action: plan.Wait, Name: "have its pods fail", Pods: plan.PodsUnready}, recovery)),
		s.Case("deletion", "delete before it is ready", s.CreatingWith(plan.PodsHeld).Then(deletion)))
	for _, edit := range s.Ordinary[:min(len(s.Ordinary), rollouts)] {
		// Only the pods of the change stay broken. Those that replace them may start.
		change, back := s.Changing(edit), s.Changing()
		change.Name, change.Pods, change.Converges, back.Pods = "hold new pods, and "+edit.Name, plan.PodsHeld, false, plan.PendingPodsHeld
		cases = append(cases, s.Case("pods", "hold new pods, "+edit.Name+", and change it back", s.Creating().Then(change, back)))
	}
	return cases
}

// readCases has the operator look at the sample again and again, and each time fails another of the reads of its last reconcile.
func (a *Audit) readCases(s *subject) []plan.Case {
	const mostReads = 24
	steps := s.plain.FailingReads()
	if len(steps) == 0 || !a.isFirst(s.Object.Kind(), "reads") {
		return nil
	}
	return []plan.Case{s.Case("reads", "fail each read in turn", s.Creating().Then(steps[:min(len(steps), mostReads)]...))}
}

// otherCases leaves the sample alone, lets time pass, has it autoscaled, converts it, and upgrades the operator under it.
func (a *Audit) otherCases(s *subject) []plan.Case {
	const day = 24 * time.Hour
	cases := []plan.Case{s.Case("rest", "rest", s.Resting())}
	if !s.plain.Run.Blind && a.isFirst(s.Object.Kind(), "time") {
		cases = append(cases, s.Case("rest", "let a year pass", s.Creating().Then(
			plan.Step{Action: plan.Skip, Name: "let a month pass", Duration: 30 * day},
			plan.Step{Action: plan.Skip, Name: "let the rest of the year pass", Duration: 330 * day})))
	}
	if s.plain.Run.End().CountCreated(facts.Autoscalers) > 0 {
		cases = append(cases, s.Case("pods", s.Autoscaling().Name, s.Creating().Then(s.Autoscaling())))
	}
	if len(s.Versions) > 0 {
		cases = append(cases, s.Case("versions", "use each version", s.Creating().Then(s.Converting())))
	}
	if a.Upgrade {
		// The server validates only what has changed, so a label is not enough to show that the old object can be updated.
		label := plan.Edit{Change: vary.Change{Name: "add a label"}, Patch: []byte(`{"metadata":{"labels":{"audit":"1"}}}`)}
		edits := append([]plan.Edit{label}, s.Ordinary...)
		p := s.Creating().Then(plan.Step{Action: plan.Upgrade, Name: "upgrade the operator"},
			plan.Step{Action: plan.TryChange, Name: "try to update it", Objects: []plan.Object{s.Object}, Edits: edits})
		p.Previous = true
		cases = append(cases, s.Case("upgrade", "upgrade", p))
	}
	return cases
}
