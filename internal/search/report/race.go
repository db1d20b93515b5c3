package report

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/report/story"
	"github.com/steadyenv/steadyenv/internal/search/confirm"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

// storyOf says what was done in the run of a sighting, up to its step.
func storyOf(seen *confirm.Sighting) string {
	if seen.CaseName() == plan.Undisturbed {
		return "The steps were run once more, undisturbed"
	}
	var names []string
	for n := 1; seen.Case.Sample != nil && n <= seen.Step; n++ {
		if step := seen.Plan.Step(n); n == seen.Step || step.Action != plan.Resync && step.Action != plan.Convert {
			names = append(names, step.Name)
		}
	}
	done := capitalised(strings.Join(names, "; then "))
	if seen.Plan.Race == (plan.Race{}) {
		return done
	}
	return strings.TrimPrefix(done+". ", ". ") + raceStory(seen)
}

var gerunds = map[string]string{
	"create": "creating", "update": "updating", "patch": "patching", "delete": "deleting", "deletecollection": "deleting", "get": "reading", "list": "listing",
}

func raceStory(seen *confirm.Sighting) string {
	race, undisturbed := seen.Plan.Race, seen.First(seen.Plan.Under(plan.Race{}))
	during := undisturbed.Run.StepName(race.To)
	if race.From > 0 && race.From < race.To {
		during = undisturbed.Run.StepName(race.From) + " and " + during
	}
	doing := strings.TrimSpace(gerunds[race.Request.Verb] + " " + race.Request.Resource + " " + path.Join(race.Request.Namespace, race.Request.Name))
	var next string
	names, tale, nth := undisturbed.Names(), story.New(undisturbed.Run.Records, seen.Hider), 0
	inWords := func(w *history.Request) string {
		if w.Subresource != "" {
			return fmt.Sprintf("%s the %s of %s", gerunds[w.Verb], w.Subresource, names.Plain(tale.Name(w.Object)))
		}
		return gerunds[w.Verb] + " " + names.Plain(tale.Name(w.Object))
	}
	for step := race.Step; step <= undisturbed.Run.Last(); step++ {
		writes := undisturbed.Run.Writes(step)
		for i, w := range writes {
			if race.Request != (plan.Match{Verb: w.Request.Verb, Resource: w.Request.Spelled(), Namespace: names.Plain(w.Request.Namespace), Name: names.Plain(w.Request.Name)}) {
				continue
			}
			if nth++; nth == max(race.Nth, 1) {
				if doing = inWords(w.Request); i+1 < len(writes) {
					next = ", before " + inWords(writes[i+1].Request)
				}
			}
		}
	}
	lostReply := "The operator got no answer when " + doing + ", although the write was carried out"
	return map[plan.Disturbance]string{
		plan.Crash:          "The operator crashed after " + doing + next,
		plan.LostReply:      lostReply,
		plan.LostWithEvents: lostReply + ", and its cache did not show it yet",
		plan.Refusal:        "The operator got a server error when " + doing,
		plan.FailedRead:     "The operator got a server error when " + doing,
		plan.LastingRefusal: "The operator got server errors when " + doing + ", until it had only retries left",
		plan.Conflict:       "The operator got a conflict when " + doing,
		plan.Lag:            fmt.Sprintf("The operator's cache of %s lagged behind the others through %s", race.Resource, during),
		plan.LagOwnWrites:   fmt.Sprintf("The operator's cache of %s lagged behind its own writes through %s", race.Resource, during),
		plan.Missed:         "The operator saw nothing during " + during,
		plan.OlderState:     fmt.Sprintf("The operator restarted after %s, and first saw the cluster as it was before %s", during, doing),
	}[race.Disturbance]
}

// pinEnds tells a user how to end the faults of the races that last.
var pinEnds = map[plan.Disturbance]string{
	plan.LostWithEvents: "; remove the hold once the operator has tried again",
	plan.LastingRefusal: "; remove the fault once it has been hit a few times",
	plan.Lag:            "; remove the fault once the operator has done what it can",
	plan.LagOwnWrites:   "; remove the fault once the operator has done what it can",
	plan.Missed:         "; then inject fault.ExpireWatch{}, and remove the faults",
	plan.OlderState:     "; then restart the operator, and remove the fault once it has done what it can",
}

// pin returns the calls that bring the race of a sighting about in an ordinary test, or "".
func pin(seen *confirm.Sighting) string {
	race := seen.Plan.Race
	if race == (plan.Race{}) {
		return ""
	}
	undisturbed := seen.First(seen.Plan.Under(plan.Race{})).Run
	text := "// before " + undisturbed.StepName(max(race.Begins(), 1))
	if race.To > race.Begins() || race.Disturbance == plan.Missed {
		text += "; go on to " + undisturbed.StepName(race.To)
	}
	text += pinEnds[race.Disturbance]
	for _, injected := range seen.Run.Pins {
		text += fmt.Sprintf("\nframework.Inject(t, op, %s)", injected)
	}
	return text
}

// focusOf returns the record that a sighting points to: the request that its race has hit, its own
// write, or else the write of its step, which is the place after which the operator's write is missing.
func focusOf(seen *confirm.Sighting) history.Seq {
	race, r := seen.Plan.Race, seen.Run
	records, wanted := r.During(seen.Step), func(record *history.Record) bool {
		return record.Request != nil && record.Request.Stored && record.Actor.Role == history.Test
	}
	switch {
	case race == plan.Race{} && seen.Focus != 0:
		return seen.Focus
	case race.Disturbance == plan.OlderState:
		records, wanted = r.Records, func(record *history.Record) bool { return record.Mark != nil && record.Mark.Kind == history.Crashed }
	case race.From > 0:
		records = r.During(race.From)
	case race != plan.Race{}:
		records, wanted = r.Own(r.Records), func(record *history.Record) bool {
			return record.Request != nil && record.Request.Fault != "" && record.Request.Verb == race.Request.Verb
		}
	}
	if len(records) == 0 {
		return 0
	}
	return records[max(0, slices.IndexFunc(records, wanted))].Seq
}
