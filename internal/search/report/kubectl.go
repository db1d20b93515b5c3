package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/api/vary"
	"github.com/steadyenv/steadyenv/internal/report/story"
	"github.com/steadyenv/steadyenv/internal/search/confirm"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/rules"
)

// kubectl returns a shell script that does the steps of a sighting on any cluster, and then shows what is wrong.
// It is empty if that takes a race, or a step that kubectl cannot do.
func kubectl(seen *confirm.Sighting) string {
	if !seen.Plan.Tolerant || seen.Plan.Previous {
		return ""
	}
	var script strings.Builder
	for n := 1; n <= seen.Step; n++ {
		step := seen.Plan.Step(n)
		if step.Pods != "" || step.Fault != (plan.Race{}) || step.Action == plan.Skip || step.Action == plan.Convert && n == seen.Step {
			return ""
		}
		commands := commandsOf(seen, n)
		if step.Action == plan.Restart || step.Action == plan.Resync && n == seen.Step {
			commands = "# Restart the operator a few times.\n"
		}
		if commands != "" {
			fmt.Fprintf(&script, "# %s.\n%ssleep 5\n\n", capitalised(story.OneLine(step.Name, headlineWidth)), commands)
		}
	}
	key := seen.Case.Sample.Object.Key()
	if shown := cmp.Or(seen.Difference.ID, seen.Object); shown.Name != "" && !strings.Contains(shown.Name, "*") {
		key = evidence.KeyOf(shown)
	}
	if refused := seen.Run.At(seen.Focus); seen.Rule == rules.WriteRefused && refused.Request.Name != "" {
		key = refused.Request.Object
	}
	fmt.Fprintf(&script, "# %s.\n# What to look for: %s\n", Headline(seen), story.OneLine(seen.Hider.Hide(seen.Text), 4*headlineWidth))
	if seen.Message != "" {
		script.WriteString("# The operator's log has the error.\n")
	}
	return seen.Hider.Hide(script.String() + "kubectl get " + addressOf(key) + " -o yaml\n")
}

// commandsOf returns those that make the writes which a step itself has made.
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

func addressOf(key history.Object) string {
	address := kube.ShellQuote(key.Resource + "/" + key.Name)
	if key.Namespace != "" {
		address += " -n " + kube.ShellQuote(key.Namespace)
	}
	return address
}
