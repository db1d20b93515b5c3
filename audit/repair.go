package audit

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/api/vary"
	"github.com/steadyenv/steadyenv/internal/search"
	"github.com/steadyenv/steadyenv/internal/search/compare"
)

// repairCases is the check that the operator notices when a child is deleted or edited, or an input changes.
// It needs no knowledge of what is right: whatever a restart then changes, the operator had missed.
func (s *subject) repairCases(_ context.Context, lab *search.Lab) (cases []search.Case, _ error) {
	r, step := s.first, s.createStep()
	for _, key := range s.children(r, step) {
		child, name := stored(r, step, key), lab.Plain(r, key.String())
		if key.Resource == "namespaces" || !s.isFirst(s.GetKind(), strings.ReplaceAll(name, s.GetName(), "")) {
			continue
		}
		cases = append(cases, s.damageCase("delete "+name, name, nil))
		if damage(child.DeepCopy()) {
			cases = append(cases, s.damageCase("edit "+name, name, damage))
		}
	}
	for _, key := range s.inputs() {
		cases = append(cases, s.inputCase(key))
	}
	return cases, nil
}

// damageCase deletes the child that has that name in every run, or with an edit changes it.
func (s *subject) damageCase(what, name string, edit func(*unstructured.Unstructured) bool) search.Case {
	return s.newCase("repair", what, fmt.Sprintf("%s is created, and somebody else goes on to %s", s.title(), what), func(s *subject, ctx context.Context, lab *search.Lab) (search.Outcome, error) {
		var key history.Object
		harm := s.step(what, func(ctx context.Context, t *search.Trial) error {
			r, err := t.SoFar(ctx)
			if err != nil {
				return err
			}
			children := s.children(r, s.createStep())
			i := slices.IndexFunc(children, func(key history.Object) bool { return lab.Plain(r, key.String()) == name })
			if i < 0 {
				return search.ErrSkip
			}
			key = children[i]
			child := stored(r, s.createStep(), key)
			if edit == nil {
				return remove(child)(ctx, t)
			}
			return skipIfRefused(update(ctx, t.Client, child, func(now *unstructured.Unstructured) { edit(now) }))
		})
		// A deleted child may come back under another generated name.
		concerns := func(r *search.Recording, other history.Object) bool {
			return lab.Plain(r, other.String()) == name && !s.restless.Has(other)
		}
		outcome, err := s.tryRepair(ctx, lab, harm, &key, concerns)
		if err != nil || len(outcome.Differences) > 0 || outcome.Skipped {
			return outcome, err
		}
		r := outcome.Run
		t := s.troubleIn(lab, r, r.Last())
		if t != nil && key.Resource == "secrets" {
			// What a Secret held may be lost for good.
			return found(r, unlessStated(s.blame(t), s.objection(r, s.createStep()+1, s.key, s.first))), nil
		}
		d := s.blame(t)
		if d != nil {
			d.Key, d.Text = "it is stuck after damage to its "+key.Resource, "it is never repaired, and "+d.Text
		}
		return found(r, d), nil
	})
}

// inputs returns the Secrets and ConfigMaps that the operator has read and not made. A binary's cache hides its reads.
func (s *subject) inputs() []history.Object {
	all, read := s.first.State(s.createStep()).Objects, sets.New[history.Object]()
	for _, record := range s.first.During(s.createStep()) {
		if get := record.Request; get != nil && get.Verb == "get" && get.Code == http.StatusOK && s.first.ByOperator(record) {
			read.Insert(get.Object)
		}
	}
	for key, o := range all {
		if o.Creator == history.Test {
			read.Insert(key)
		}
	}
	keys := slices.DeleteFunc(read.UnsortedList(), func(key history.Object) bool {
		return key.Resource != "secrets" && key.Resource != "configmaps" || all[key] != nil && all[key].Creator == history.Operator
	})
	slices.SortFunc(keys, func(a, b history.Object) int { return strings.Compare(a.String(), b.String()) })
	return keys
}

func (s *subject) inputCase(key history.Object) search.Case {
	input := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": map[string]any{"secrets": "Secret", "configmaps": "ConfigMap"}[key.Resource]}}
	input.SetNamespace(key.Namespace)
	input.SetName(key.Name)
	tells := fmt.Sprintf("%s is created, and then its user changes %s", s.title(), key)
	return s.newCase("repair", "change "+key.String(), tells, func(s *subject, ctx context.Context, lab *search.Lab) (search.Outcome, error) {
		edit := s.step("change "+key.String(), func(ctx context.Context, t *search.Trial) error {
			return skipIfRefused(update(ctx, t.Client, input, func(now *unstructured.Unstructured) { editData(now, nudged) }))
		})
		// If it cannot use the new values, that is our doing.
		return s.tryRepair(ctx, lab, edit, &key, func(_ *search.Recording, other history.Object) bool { return other != s.key && !s.restless.Has(other) })
	})
}

// tryRepair does a step to the object with that key, and restarts the operator if it has not reacted in an object that the step concerns.
func (s *subject) tryRepair(ctx context.Context, lab *search.Lab, step search.Step, key *history.Object, concerns func(*search.Recording, history.Object) bool) (search.Outcome, error) {
	reaction := func(r *search.Recording, from int) *history.Record {
		for _, change := range operatorChanges(r, from) {
			fields := r.Story().Fields(change)
			onlyTimes := len(fields) > 0 && !slices.ContainsFunc(fields, func(f objdiff.Field) bool { return !isHeartbeat(f, true) })
			if concerns(r, change.Change.Object) && !onlyTimes {
				return change
			}
		}
		return nil
	}
	harmed := s.createStep() + 1
	step.Wait = s.until(s.finishSoon, func(r *search.Recording) bool { return reaction(r, harmed) != nil })
	r, err := s.play(ctx, lab, s.Unstructured, step, s.step("restart the operator", restart))
	if err != nil {
		return search.Outcome{}, err
	}
	if outcome, is := unfinished(r); is {
		return outcome, nil
	}
	late := reaction(r, harmed+1)
	if late == nil {
		return found(r), nil
	}
	outcome := found(r, &search.Difference{
		Key: "it does not notice changes to " + key.Resource, Grade: search.Wrong, Mask: compare.Mask{Resource: key.Resource, Name: lab.Plain(r, key.Name)},
		Text: fmt.Sprintf("it stays wrong until the operator is restarted; does it watch %s? Only after the restart, %s", key.Resource, r.Story().Cause(late)),
	})
	outcome.Focus = late.Seq
	return outcome, nil
}

// damage changes something that an operator usually sets in a child, and reports whether there was any.
func damage(child *unstructured.Unstructured) bool {
	if editData(child, func(string, string) string { return "garbled" }) {
		return true
	}
	edited := false
	if replicas, has, _ := unstructured.NestedInt64(child.Object, "spec", "replicas"); has {
		edited = unstructured.SetNestedField(child.Object, replicas+1, "spec", "replicas") == nil
	}
	if child.GetKind() == "Service" {
		selector, _, _ := unstructured.NestedStringMap(child.Object, "spec", "selector")
		for key := range selector {
			edited = unstructured.SetNestedField(child.Object, "garbled", "spec", "selector", key) == nil
		}
	}
	for _, list := range []string{"rules", "subjects"} {
		if _, has := child.Object[list]; has {
			child.Object[list], edited = []any{}, true
		}
	}
	containers, _, _ := unstructured.NestedSlice(child.Object, "spec", "template", "spec", "containers")
	if len(containers) > 0 && child.GetKind() != "Job" { // a Job's template is immutable
		if first, ok := containers[0].(map[string]any); ok {
			first["image"] = "example.com/garbled"
			edited = unstructured.SetNestedSlice(child.Object, containers, "spec", "template", "spec", "containers") == nil
		}
	}
	return edited
}

// editData edits each value of a ConfigMap or Secret, and reports whether there was any.
func editData(object *unstructured.Unstructured, edit func(key, value string) string) bool {
	data, _ := object.Object["data"].(map[string]any)
	for key, value := range data {
		text, _ := value.(string)
		data[key] = edit(key, text)
		if object.GetKind() == "Secret" {
			plain, _ := base64.StdEncoding.DecodeString(text) // the server has encoded it
			data[key] = base64.StdEncoding.EncodeToString([]byte(edit(key, string(plain))))
		}
	}
	return len(data) > 0
}

// nudged returns another value that is likely to be as valid.
func nudged(key, value string) string {
	n, err := strconv.Atoi(value)
	switch {
	case vary.IsAddress(key, value) || strings.Contains(strings.ToLower(key), "port"):
		return value
	case err == nil:
		return strconv.Itoa(n + 1)
	case strings.ContainsAny(value, "\n{"):
		return value + "\n"
	}
	return value + "2"
}
