package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Undisturbed names the run of a scenario without a race.
const Undisturbed = "undisturbed"

// Case is one thing that a search tries.
type Case struct {
	// Name is stable and unique. It is the value for Replay, and decides the shard.
	Name string
	// Kind groups cases. The kinds take turns, in the order in which they were first proposed.
	Kind string
	Plan Plan
	// Sample is nil in a scenario of the user's.
	Sample *Sample `json:",omitempty"`
	// Edits are set in a case that varies the sample. It is then also created with them.
	Edits []Edit `json:",omitempty"`
	// Parts are set in a screen, which tries these cases in one run. It has no findings, and only tells which parts need a run of their own.
	Parts []Case `json:"-"`
	// Promise is set in a case that a screen has led to.
	Promise Promise `json:"-"`
	// EveryStep compares the state after each step with that of an undisturbed run, and not only the last.
	EveryStep bool `json:",omitempty"`
}

// Promise says how likely a case is to show something, and so when it is tried.
type Promise int

// The values of [Promise]. A case with a high one comes before all others, and one with a low one after them.
const (
	LowPromise Promise = iota - 1
	UsualPromise
	HighPromise
)

// Varies reports whether the case, or each part of a screen, varies the sample.
func (c Case) Varies() bool { return len(c.Edits) > 0 || len(c.Parts) > 0 && c.Parts[0].Varies() }

// Cost estimates the case's time. A part of a screen takes a third of what a case does.
func (c Case) Cost() float64 { return c.Sample.Cost * max(1, float64(len(c.Parts))/3) }

// Smaller returns the cases that leave out one of the edits, if there are several.
func (c Case) Smaller() (cases []Case) {
	for i := 0; len(c.Edits) > 1 && i < len(c.Edits); i++ {
		cases = append(cases, c.Sample.Varied(slices.Delete(slices.Clone(c.Edits), i, i+1)...))
	}
	return cases
}

// Sample is an object that the operator works on, with what has been found out about it.
type Sample struct {
	// Name begins the names of its cases.
	Name   string
	Object Object
	// Needs are created before it.
	Needs []Object `json:",omitempty"`
	// Versions are the other versions in which its kind is served, and Deprecated those of them that are deprecated.
	Versions, Deprecated []string `json:",omitempty"`
	// Ordinary has a few valid edits that an operator usually follows.
	Ordinary []Edit `json:",omitempty"`
	// Found is set if the user has not named it.
	Found bool `json:",omitempty"`
	// NeedsNodes is set if it has been surveyed on nodes, as it is once any sample has had a workload.
	NeedsNodes bool `json:",omitempty"`
	// Pods is [PodsRun], or [PodsHeld] if its pods cannot run.
	Pods Pods
	// Granted has what the operator needs for it, and its role lacks.
	Granted []Permission `json:",omitempty"`
	// Cost estimates how long its cases take. It is 1 for a sample with one pod and a few children.
	Cost float64 `json:",omitempty"`
	// Worth decides its share of the budget and of the time.
	Worth float64 `json:",omitempty"`
	// UncalledMutating and UncalledValidating are set if the operator has such a webhook for its kind, which the cluster does not call.
	UncalledMutating, UncalledValidating bool `json:",omitempty"`
}

// CreateStep is the number of the step that creates the sample.
func (s *Sample) CreateStep() int { return 1 + min(1, len(s.Needs)) }

// Case returns a case of the sample.
func (s *Sample) Case(kind, name string, p Plan) Case {
	return Case{Name: s.Name + ": " + name, Kind: kind + " of " + s.Name, Plan: p, Sample: s}
}

// Creating returns the plan that creates what the sample needs, and then the sample with some edits.
func (s *Sample) Creating(edits ...Edit) Plan {
	p := Plan{Tolerant: true, Pods: s.Pods, Granted: s.Granted, Shared: len(edits) == 0}
	if len(s.Needs) > 0 {
		p.Steps = []Step{{Action: Create, Name: "create what it needs", Objects: s.Needs}}
	}
	name := "create " + s.Object.Title()
	if len(edits) > 0 {
		name += ", but " + NameOf(edits)
	}
	p.Steps = append(p.Steps, Step{Action: Create, Name: name, Objects: []Object{s.Object}, Edits: edits})
	return p
}

// Changing returns the step that makes the edits, and takes back all earlier ones.
func (s *Sample) Changing(edits ...Edit) Step {
	return Step{Action: Change, Name: cmp.Or(NameOf(edits), "change it back"), Objects: []Object{s.Object}, Edits: edits, Converges: true}
}

// Deleting returns the step that deletes the sample.
func (s *Sample) Deleting() Step {
	return Step{Action: Delete, Name: "delete " + s.Object.Title(), Objects: []Object{s.Object}}
}

// Converting returns the step that reads and writes the sample in each other version.
func (s *Sample) Converting() Step {
	return Step{Action: Convert, Name: "read and write it in each version", Objects: []Object{s.Object}, Versions: s.Versions}
}

// Autoscaling returns the step that does what the sample's autoscalers would.
func (s *Sample) Autoscaling() Step {
	return Step{Action: Autoscale, Name: "scale as its autoscaler would", Objects: []Object{s.Object}}
}

// Go visits a map of two keys in the other order once in eight times, so one reconcile shows little.
const manyResyncs, fewResyncs = 40, 8

// Resyncing returns the step that has the operator look at the sample again.
func (s *Sample) Resyncing(times int) Step {
	return Step{Action: Resync, Name: "resync", Objects: []Object{s.Object}, Number: times}
}

// FailingRead returns the step that has the operator look at the sample again, and fails the nth of some of its reads.
func (s *Sample) FailingRead(read Match, nth int) Step {
	step := s.Resyncing(1)
	step.Fault = Race{Disturbance: FailedRead, Request: read}
	step.Name, step.Fault.Nth = fmt.Sprintf("resync, and %s #%d", step.Fault, nth), nth
	return step
}

// Resting returns the plan in which the operator has nothing to do for the sample, and looks at it again and again.
func (s *Sample) Resting() Plan {
	resyncs := max(fewResyncs, int(manyResyncs/max(s.Cost, 1)))
	p := s.Creating().Then(s.Resyncing(resyncs), Step{Action: Restart, Name: "a second later, restart the operator", Duration: time.Second})
	p.Shared = true
	return p
}

// Edited returns the plan that creates the sample, and then makes one of the ordinary edits.
func (s *Sample) Edited(edit Edit) Plan {
	p := s.Creating().Then(s.Changing(edit))
	p.Shared = true
	return p
}

// Direct returns the plan that gets to the sample with some edits by creating it so. After that, it takes the edits back and makes them again.
func (s *Sample) Direct(edits ...Edit) Plan {
	if len(edits) == 0 {
		return s.Creating()
	}
	resyncs := 1
	if slices.ContainsFunc(edits, func(e Edit) bool { return e.Unordered }) {
		resyncs = fewResyncs
	}
	p := s.Creating(edits...).Then(s.Resyncing(resyncs))
	if len(s.Versions) > 0 {
		p = p.Then(s.Converting())
	}
	return p.Then(s.Changing(), s.Changing(edits...))
}

// Varied returns the case that makes some edits together, and takes them back.
func (s *Sample) Varied(edits ...Edit) Case {
	c := s.Case("specs", NameOf(edits), s.Creating().Then(s.Changing(edits...), s.Changing()))
	c.Edits = edits
	return c
}

// Damaging returns the steps that harm a child, and then restart the operator, which shows what that has missed.
func Damaging(action Action, name, target string) []Step {
	return []Step{{Action: action, Name: name + " " + target, Target: target}, Restarting}
}

// Restarting is the step that restarts the operator.
var Restarting = Step{Action: Restart, Name: "restart the operator"}

// CreatingWith returns the plan that creates the sample while its pods do not do well.
func (s *Sample) CreatingWith(pods Pods) Plan {
	p := s.Creating().Then()
	create := &p.Steps[len(p.Steps)-1]
	create.Name, create.Pods = create.Name+", whose pods "+string(pods), pods
	return p
}

// Renamed returns the plan that creates the sample under another name.
func (s *Sample) Renamed(name string, edits ...Edit) Plan {
	renamed := *s
	renamed.Object = s.Object.Moved(s.Object.Key().Namespace, name)
	return renamed.Creating(edits...).Then()
}
