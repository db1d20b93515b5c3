package propose

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/report"
)

// Coverage collects what an audit has not shown. It is safe for concurrent use.
type Coverage struct {
	// Granted is what the operator's role allows.
	Granted sets.Set[plan.Permission]

	mu             sync.Mutex
	said, unjudged []string
	leftOut        []string
	// fields has those of the schemas after their kind, like "Kiosk spec.size", and reached how far the cases have got with each changed path.
	fields  sets.Set[string]
	reached map[string]reach
	used    sets.Set[plan.Permission]
}

// reach is how far the cases have got with a field.
type reach int

const (
	invalid reach = iota
	untried
	inert
	effective
)

var reaches = map[reach]string{invalid: "no valid case", untried: "not tried", inert: "changed nothing", effective: "changed something"}

// Say adds a sentence, once.
func (c *Coverage) Say(format string, args ...any) {
	c.update(func() {
		if text := fmt.Sprintf(format, args...); !slices.Contains(c.said, text) {
			c.said = append(c.said, text)
		}
	})
}

// cannotJudge adds a reason for which the audit may not pass.
func (c *Coverage) cannotJudge(format string, args ...any) {
	c.update(func() { c.unjudged = append(c.unjudged, fmt.Sprintf(format, args...)) })
}

func (c *Coverage) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fields == nil {
		c.fields, c.reached, c.used = sets.New[string](), map[string]reach{}, sets.New[plan.Permission]()
	}
	change()
}

func (c *Coverage) addFields(kind string, fields []string) {
	c.update(func() {
		for _, field := range fields {
			c.fields.Insert(kind + " " + field)
		}
	})
}

// reach notes how far a case has got with a field, and so with each field above it.
func (c *Coverage) reach(field string, r reach) {
	c.update(func() {
		for i := len(field); i > 0; i = strings.LastIndexAny(field[:i], ".[") {
			c.reached[field[:i]] = max(c.reached[field[:i]], r)
		}
	})
}

// leaveOut counts a case that a limit has cut off.
func (c *Coverage) leaveOut(name, field string) {
	c.update(func() { c.leftOut = append(c.leftOut, name) })
	c.reach(field, untried)
}

// leaveOutCase is leaveOut for a case, or for each part of a screen.
func (c *Coverage) leaveOutCase(left plan.Case) {
	for _, part := range left.Parts {
		c.leaveOut(part.Name, "")
	}
	if len(left.Parts) == 0 {
		c.leaveOut(left.Name, "")
	}
}

// Note implements [Proposer].
func (c *Coverage) Note(e *evidence.Evidence) {
	c.noteRequests(e)
	s := e.Case.Sample
	if e.Case.Plan.Previous && e.First(e.Case.Plan).Run.Skipped != "" {
		c.cannotJudge("the upgrade of %s could not be judged: %.300s", s.Name, e.Hider.Hide(e.First(e.Case.Plan).Run.Skipped))
	}
	if len(e.Case.Parts) > 0 {
		c.noteSweep(e)
		return
	}
	for _, edit := range e.Case.Edits {
		if direct := e.First(e.Plans()[0]).Run; len(e.Plans()) > 1 || len(direct.Failures) > 0 || direct.Passed(s.CreateStep()) && e.HasEffect() {
			c.reachAll(s.Object.Kind()+" ", edit.Field, codec.Fields(edit.Patch), effective)
		} else if direct.Passed(s.CreateStep()) {
			c.reachAll(s.Object.Kind()+" ", edit.Field, codec.Fields(edit.Patch), inert)
		}
	}
}

func (c *Coverage) noteSweep(e *evidence.Evidence) {
	for step, part := range e.Case.Turns() {
		x, r := e.First(e.Case.Plan), inert
		if !x.Run.Passed(step) {
			return
		}
		if !x.Effects(step - 1).IsSuperset(x.Effects(step)) {
			r = effective
		} else if e.Unready() != "" {
			continue // an operator that waits may follow no change of a field that it does use
		}
		for _, edit := range part.Edits {
			c.reachAll(part.Sample.Object.Kind()+" ", edit.Field, codec.Fields(edit.Patch), r)
		}
	}
}

// reachAll notes the field of an edit, and the fields below it that the edit's patch sets.
func (c *Coverage) reachAll(prefix, field string, patch map[string]any, r reach) {
	c.reach(prefix+field, r)
	below, _, _ := unstructured.NestedMap(patch, strings.Split(field, ".")...)
	for name := range below {
		if !strings.Contains(name, ".") {
			c.reachAll(prefix, field+"."+name, patch, r)
		}
	}
}

func (c *Coverage) noteRequests(e *evidence.Evidence) {
	c.update(func() {
		for _, runs := range e.Runs {
			for _, record := range runs[0].Own(runs[0].Records) {
				w := record.Request
				if w == nil {
					continue
				}
				c.used.Insert(permissionFor(w))
				switch {
				case w.Verb == "watch": // an informer lists where the server cannot stream the first state
					c.used.Insert(plan.Permission{Verb: "list", Resource: w.Spelled()})
				case w.Code == http.StatusCreated: // as an apply may
					c.used.Insert(plan.Permission{Verb: "create", Resource: w.Spelled()})
				}
			}
		}
	})
}

// cover completes a report.
func (c *Coverage) cover(r *report.Report) {
	c.update(func() {
		r.Unjudged, r.Coverage = append(r.Unjudged, c.unjudged...), append(r.Coverage, c.said...)
		if len(c.fields) > 0 {
			// A case that a limit has left out may have been asked for by name.
			leftOut := slices.DeleteFunc(slices.Clone(c.leftOut), func(name string) bool { return r.Tried[name] > 0 })
			r.NotTried, r.Untried = r.NotTried+len(leftOut), append(r.Untried, leftOut...)
			if len(leftOut) > 0 {
				r.Coverage = append(r.Coverage, fmt.Sprintf("An audit with no limit (--max-per-check -1) would add up to %d cases.", len(leftOut)))
			}
		}
		byReach := map[reach][]string{}
		for _, field := range sets.List(c.fields) {
			byReach[c.reached[field]] = append(byReach[c.reached[field]], field)
			r.Fields = append(r.Fields, report.Field{Name: field, Reach: reaches[c.reached[field]]})
		}
		if len(c.fields) > 0 {
			r.Coverage = append(r.Coverage, fmt.Sprintf("The cases have reached %d of %d fields.", len(byReach[inert])+len(byReach[effective]), len(c.fields)))
		}
		verbs := map[string][]string{}
		for p := range c.Granted.Difference(c.used) {
			verbs[p.Resource] = append(verbs[p.Resource], p.Verb)
		}
		for _, resource := range slices.Sorted(maps.Keys(verbs)) {
			r.UnusedPermissions = append(r.UnusedPermissions, strings.Join(slices.Sorted(slices.Values(verbs[resource])), ", ")+" "+resource)
		}
		list := func(heading string, items []string) {
			const most = 6
			if more := len(items) - most; more > 0 {
				items = append(items[:most:most], fmt.Sprintf("and %d more", more))
			}
			if len(items) > 0 {
				r.Coverage = append(r.Coverage, heading+": "+strings.Join(items, "; "))
			}
		}
		list("Fields that no valid case has reached", byReach[invalid])
		list("Fields whose cases were left out, or are another shard's", byReach[untried])
		list("Fields that changed nothing", byReach[inert])
		list("Permissions never used", r.UnusedPermissions)
	})
}
