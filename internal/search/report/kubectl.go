package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/api/vary"
	"github.com/steadyenv/steadyenv/internal/report/story"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/confirm"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/played"
	"github.com/steadyenv/steadyenv/internal/search/rules"
)

// Workload is where the operator runs on a real cluster. It is zero if that is not known.
type Workload struct {
	// Name has the kind before it, as in "deployment/shop-operator".
	Namespace, Name, Container string
}

func (w Workload) address() string {
	return kube.ShellQuote(w.Name) + " -n " + kube.ShellQuote(w.Namespace)
}

func (w Workload) restart() string {
	if w.Name == "" {
		return "echo 'Restart the operator, and press Enter.'; read -r _\n"
	}
	return "kubectl rollout restart " + w.address() + "\nkubectl rollout status " + w.address() + "\nsleep 20 # for its election\n"
}

func (w Workload) logs(hasExited bool) string {
	if w.Name == "" {
		return "# The operator's log has the error.\n"
	}
	command := "kubectl logs " + w.address() + " -c " + kube.ShellQuote(w.Container) + " --tail 100"
	if hasExited {
		return command + " --previous || " + command + "\n"
	}
	return command + "\n"
}

// kubectl returns a script for bash that does the steps of a sighting on any cluster, and then shows what is wrong.
// It is empty if that takes a race, or a step that kubectl cannot do.
func kubectl(seen *confirm.Sighting, operator Workload) string {
	if !seen.Plan.Tolerant || seen.Plan.Previous {
		return ""
	}
	var script strings.Builder
	if operator.Name != "" {
		fmt.Fprintf(&script, "# The operator must be installed in the namespace %s.\n\n", story.OneLine(operator.Namespace, headlineWidth))
	}
	get, harmful := getting(wrongObject(seen)), harmfulStep(seen)
	last := max(seen.Step, harmful)
	for n := 1; n <= last; n++ {
		step := seen.Plan.Step(n)
		if step.Pods != "" || step.Fault != (plan.Race{}) || step.Action == plan.Skip || step.Action == plan.Convert && n == last {
			return ""
		}
		commands := commandsOf(seen, n)
		if step.Action == plan.Restart || step.Action == plan.Resync && n == last {
			step.Name, commands = plan.Restarting.Name, operator.restart()
		}
		if n == harmful {
			commands = "before=$(" + get + ")\n" + commands
		}
		if commands != "" {
			fmt.Fprintf(&script, "# %s.\n%ssleep 5\n\n", capitalised(story.OneLine(step.Name, headlineWidth)), commands)
		}
	}
	fmt.Fprintf(&script, "# %s.\n# What to look for: %s\n", Headline(seen), story.OneLine(seen.Hider.Hide(seen.Text), 4*headlineWidth))
	for _, witness := range seen.Witnesses {
		script.WriteString(getting(seen.IDOf(witness)) + "\n")
	}
	linesAround := 5
	if seen.Rule == rules.ValueComesBack {
		linesAround = 999 // what is wrong is a line that has not changed
	}
	switch diff := fmt.Sprintf("diff -U%d <(echo \"$before\") <(%s)\n", linesAround, get); {
	case seen.Rule == rules.WriteLoop:
		script.WriteString("before=$(" + get + ")\nsleep 2\n" + diff)
	case harmful > 0:
		script.WriteString(diff)
	case seen.Message != "":
		script.WriteString(get + "\n" + operator.logs(seen.Rule == rules.Panic || seen.Rule == rules.OperatorExits))
	default:
		script.WriteString(get + "\n")
	}
	return seen.Hider.Hide(script.String())
}

// harmfulStep returns the step in which the operator changes an object, if that very change shows the finding. Otherwise it returns 0.
func harmfulStep(seen *confirm.Sighting) int {
	if seen.Rule == rules.ValueComesBack {
		return seen.Step - 1 // the deletion
	}
	// That a deleted child stays away shows without a restart.
	isLate := seen.Rule == rules.ChangeUnnoticed && seen.Plan.Step(seen.Step).Action != plan.Delete
	isUnasked := slices.Contains([]*rules.Rule{rules.ChangesAtRest, rules.NeighboursCollide, rules.ValueChanges}, seen.Rule)
	if !isLate && !isUnasked || seen.Message != "" || seen.Focus == 0 {
		return 0
	}
	return max(seen.Step, slices.IndexFunc(seen.Run.Steps, func(step played.Step) bool { return step.Ended >= seen.Focus }))
}

// wrongObject returns the object that shows a sighting.
func wrongObject(seen *confirm.Sighting) compare.ID {
	if refused := seen.Run.At(seen.Focus); seen.Rule == rules.WriteRefused && refused.Request.Name != "" {
		return seen.IDOf(refused.Request.Object)
	}
	if shown := cmp.Or(seen.Difference.ID, seen.Object); shown.Name != "" {
		return shown
	}
	return seen.IDOf(seen.Case.Sample.Object.Key())
}

// commandsOf returns the kubectl commands that repeat the test's own writes in a step.
func commandsOf(seen *confirm.Sighting, step int) (commands string) {
	for _, record := range seen.Run.During(step) {
		w := record.Request
		if w == nil || !w.Stored || record.Actor.Role != history.Test || seen.Plan.Step(step).Action == plan.Convert {
			continue
		}
		switch changes := seen.Run.ChangesOf(record); {
		case w.Verb == "delete":
			commands += "kubectl delete " + addressOf(w.Object) + " --wait=false\n"
		case w.Verb == "create":
			// No line of the manifest can end the here-document, since YAML indents the lines of a text.
			manifest, _ := yaml.Marshal(withoutSecrets(seen, w, codec.Fields(w.Body))) // it has come from JSON
			commands += "kubectl create -f - <<'END OF THE MANIFEST'\n" + string(manifest) + "END OF THE MANIFEST\n"
		case len(changes) > 0:
			before, after := codec.Fields(changes[0].Change.Before), codec.Fields(changes[0].Change.After)
			if before == nil || after == nil {
				continue
			}
			patch := codec.Fields(plan.NewEdit(vary.Change{}, before, after).Patch)
			for _, field := range []string{"generation", "managedFields", "resourceVersion"} {
				unstructured.RemoveNestedField(patch, "metadata", field)
			}
			if metadata, _ := patch["metadata"].(map[string]any); len(metadata) == 0 {
				delete(patch, "metadata")
			}
			text, _ := json.Marshal(withoutSecrets(seen, w, patch)) // it has come from JSON
			commands += "kubectl patch " + addressOf(w.Object) + " --type merge -p " + kube.ShellQuote(string(text)) + "\n"
		}
	}
	return commands
}

// withoutSecrets gives a Secret stand-ins for its values, under stringData so that the server accepts them.
func withoutSecrets(seen *confirm.Sighting, w *history.Request, object map[string]any) map[string]any {
	if w.Resource != secrets.Resource || object == nil {
		return object
	}
	values := map[string]any{}
	for _, part := range []string{"data", "stringData"} {
		data, _ := object[part].(map[string]any)
		for key := range data {
			values[key] = "a-value-after-the-" + w.Verb
		}
		delete(object, part)
	}
	seen.Hider.HideIn(object, true)
	object["stringData"] = values
	return object
}

// getting returns the command that prints an object, or all of its resource if its name is another in each run.
func getting(id compare.ID) string {
	if strings.Contains(id.Name, "*") {
		id.Name = ""
	}
	return "kubectl get " + addressOf(evidence.KeyOf(id)) + " -o yaml"
}

func addressOf(key history.Object) string {
	address := kube.ShellQuote(strings.TrimSuffix(key.Resource+"/"+key.Name, "/"))
	if key.Namespace != "" {
		address += " -n " + kube.ShellQuote(key.Namespace)
	}
	return address
}
