// Package plan describes what a search does to a cluster, as data that can be printed, saved, combined and shrunk.
package plan

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kjson "k8s.io/apimachinery/pkg/util/json"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/vary"
)

// Plan is what happens in one run. Steps count from 1, and 0 is the operator's start.
type Plan struct {
	Steps []Step
	// Race is the one disturbance of the run, if it has one.
	Race Race `json:",omitzero"`
	// Previous has the operator's previous release begin the run.
	Previous bool `json:",omitempty"`
	// Tolerant lets the run go on after a step whose reconciles keep failing.
	Tolerant bool `json:",omitempty"`
	// Pods says what becomes of pods from the start. It is empty in a scenario of the user's, which has its own rules for them.
	Pods Pods `json:",omitempty"`
	// Granted is allowed to the operator beyond its role.
	Granted []Permission `json:",omitempty"`
	// KeepsLog has the run keep the operator's log.
	KeepsLog bool `json:",omitempty"`
	// Shared is set for a plan that many cases compare with, so that its runs are kept for all of them.
	Shared bool `json:",omitempty"`
}

// Permission is a verb on a resource, which is spelled like "jobs.batch/status".
type Permission struct{ Verb, Resource string }

func (p Permission) String() string { return p.Verb + " " + p.Resource }

// Step is one thing that is done. The operator finishes its work before the next.
type Step struct {
	Action Action
	// Name tells the step in words, and tells it from all that do something else.
	Name    string
	Objects []Object `json:",omitempty"`
	// Edits are applied to the first of the objects.
	Edits []Edit `json:",omitempty"`
	// Target is an object that the run has made, spelled as it is in every run.
	Target string `json:",omitempty"`
	// Pods changes what becomes of pods from this step on.
	Pods Pods `json:",omitempty"`
	// Number is how often to resync, or which of the user's functions to call.
	Number int `json:",omitempty"`
	// Duration is how much time to skip.
	Duration time.Duration `json:",omitempty"`
	// Versions are those through which to convert.
	Versions []string `json:",omitempty"`
	// Fault lasts through this step alone. Its own steps are not set.
	Fault Race `json:",omitzero"`
	// MayBeRefused lets the run go on if the server refuses the step's change.
	MayBeRefused bool `json:",omitempty"`
	// Converges is set if the cluster must then be as if the sample had been created with the step's edits, and nothing else had happened.
	Converges bool `json:",omitempty"`
}

// Action says what a step does.
type Action string

// The values of [Action].
const (
	Call    Action = "call"    // one of the user's functions
	Wait    Action = "wait"    // nothing but the change of Pods
	Create  Action = "create"  // the objects
	Change  Action = "change"  // the object, to what the edits make of it
	Delete  Action = "delete"  // the objects, or the target
	Garble  Action = "garble"  // something that an operator usually sets in the target
	Nudge   Action = "nudge"   // the values of a Secret or ConfigMap, to others that are as valid
	Resync  Action = "resync"  // the object, by storing it again unchanged
	Restart Action = "restart" // the operator
	Skip    Action = "skip"    // time
	Upgrade Action = "upgrade" // from the previous release
	Convert Action = "convert" // the object, by reading and writing it in other versions
	// Autoscale gives each workload that one of the operator's autoscalers names another number of replicas, and resyncs the object.
	Autoscale Action = "autoscale"
	// These ask the server by dry runs, and record what it refuses.
	TryCreate Action = "try to create" // the object with each of the edits
	TryChange Action = "try to change" // the object by each of the edits
)

// Pods says what becomes of pods on simulated nodes.
type Pods string

// The values of [Pods].
const (
	PodsRun     Pods = "run" // and those of Jobs succeed
	PodsHeld    Pods = "never start"
	PodsUnready Pods = "are not ready"
	// JobsFail has the Jobs that exist fail at their first pod. All other pods run.
	JobsFail Pods = "run, but for those of the Jobs so far, which fail"
	// PendingPodsHeld lets new pods run, and keeps back those that have not started so far.
	PendingPodsHeld Pods = "run, but for those that are pending"
)

// String tells the plan from all others of the same sample.
func (p Plan) String() string {
	var names []string
	for _, step := range p.Steps {
		names = append(names, cmp.Or(step.Name, string(step.Action)))
	}
	text := strings.Join(names, "; ")
	if !p.Tolerant {
		text += " (" + p.Race.String() + ")"
	}
	return text
}

// Step returns the step with a number. The operator's start has no action.
func (p Plan) Step(n int) Step {
	if n < 1 || n > len(p.Steps) {
		return Step{}
	}
	return p.Steps[n-1]
}

// Then returns the plan with further steps.
func (p Plan) Then(steps ...Step) Plan {
	p.Steps, p.Shared = slices.Concat(p.Steps, steps), false
	return p
}

// UpTo returns the plan without the steps after one.
func (p Plan) UpTo(n int) Plan {
	p.Steps, p.Shared = p.Steps[:n], false
	return p
}

// Through returns the shortest plan that can stand in for this one as a baseline for a step. The runs of a shared plan serve other steps too.
func (p Plan) Through(step int) Plan {
	if p.Shared || !p.Tolerant {
		return p
	}
	return p.UpTo(step)
}

// Under returns the plan with a race. The zero race gives the plan that those under races are compared with.
func (p Plan) Under(race Race) Plan {
	p.Race, p.Tolerant, p.Shared = race, false, race == Race{}
	return p
}

// Object is a manifest.
type Object struct {
	Content map[string]any
	// Resource is spelled like "jobs.batch".
	Resource string
	// File is where it was read, or "".
	File string `json:",omitempty"`
}

// Unstructured returns a copy of the content.
func (o Object) Unstructured() *unstructured.Unstructured {
	return (&unstructured.Unstructured{Object: o.Content}).DeepCopy()
}

// Key returns the resource and name of the object.
func (o Object) Key() history.Object {
	u := unstructured.Unstructured{Object: o.Content}
	return history.Object{Resource: o.Resource, Namespace: u.GetNamespace(), Name: u.GetName()}
}

// Kind returns the object's.
func (o Object) Kind() string { return fmt.Sprint(o.Content["kind"]) }

// Title names the object in a sentence.
func (o Object) Title() string { return o.Kind() + " " + o.Key().Name }

// String names the object, after its file if it has one.
func (o Object) String() string { return strings.TrimPrefix(o.File+": "+o.Title(), ": ") }

// Moved returns a copy under another name.
func (o Object) Moved(namespace, name string) Object {
	u := o.Unstructured()
	u.SetNamespace(namespace)
	u.SetName(name)
	o.Content = u.Object
	return o
}

// With returns the object after some edits.
func (o Object) With(edits ...Edit) Object {
	for _, edit := range edits {
		data, err := json.Marshal(o.Content)
		if err == nil {
			data, err = jsonpatch.MergePatch(data, edit.Patch)
		}
		o.Content = nil
		utilruntime.Must(cmp.Or(err, kjson.Unmarshal(data, &o.Content))) // both have come from JSON
	}
	return o
}

// Edit is a change of one field. Edits of different fields can be combined.
type Edit struct {
	vary.Change
	// Patch is a JSON merge patch.
	Patch json.RawMessage
	// OtherPatches give the field each of [vary.Change.Others].
	OtherPatches []json.RawMessage `json:",omitempty"`
	// Beside has edits of other fields for pods in the same object, if this one is such a field.
	Beside []Edit `json:",omitempty"`
}

// NewEdit returns the edit that makes one object of another.
func NewEdit(change vary.Change, from, to map[string]any) Edit {
	patchTo := func(to map[string]any) json.RawMessage {
		before, invalid := json.Marshal(from)
		after, err := json.Marshal(to)
		utilruntime.Must(cmp.Or(invalid, err)) // both have come from JSON
		patch, err := jsonpatch.CreateMergePatch(before, after)
		utilruntime.Must(err)
		return patch
	}
	edit := Edit{Change: change, Patch: patchTo(to)}
	for _, other := range change.Others() {
		edit.OtherPatches = append(edit.OtherPatches, patchTo(other))
	}
	return edit
}

// Joiner stands between the names of edits that are made together.
const Joiner = " and "

// NameOf returns the name of edits that are made together.
func NameOf(edits []Edit) string {
	var names []string
	for _, edit := range edits {
		names = append(names, edit.Name)
	}
	return strings.Join(names, Joiner)
}
