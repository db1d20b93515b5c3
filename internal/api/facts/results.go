package facts

import (
	"cmp"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/history"
)

// Outcome is a reconcile with its result.
type Outcome struct {
	*history.Reconcile
	*history.Result
	// Began is the record of the reconcile.
	Began history.Seq
}

// LastOutcomes returns how each key's latest reconcile among the records has ended, the oldest first.
// What an operator has done before its latest start or crash does not count.
func LastOutcomes(index *history.Index, records []*history.Record) []Outcome {
	type task struct {
		actor           *history.Actor
		controller, key string
	}
	last := map[task]Outcome{}
	for _, r := range records {
		if r.Mark != nil && (r.Mark.Kind == history.Started || r.Mark.Kind == history.Crashed) {
			maps.DeleteFunc(last, func(t task, _ Outcome) bool { return t.actor == r.Actor })
		}
		if r.Result == nil {
			continue
		}
		if began := index.At(r.Result.Reconcile); began != nil {
			last[task{r.Actor, began.Reconcile.Controller, began.Reconcile.Key}] = Outcome{began.Reconcile, r.Result, began.Seq}
		}
	}
	return slices.SortedFunc(maps.Values(last), func(a, b Outcome) int { return cmp.Compare(a.Began, b.Began) })
}

// IsPanic reports whether the text of an error has what controller-runtime makes of a recovered panic.
func IsPanic(text string) bool { return strings.Contains(text, "panic: ") }

// These patterns match the errors of package net, of os/exec and the shells, and of the REST mappers.
var (
	noProgram   = regexp.MustCompile(`\S+: (executable file not found|command not found)`)
	dialError   = regexp.MustCompile(`dial (tcp|udp)\S*( \S+)?`)
	unknownKind = regexp.MustCompile(`no matches for kind "\w+"|no kind is registered for the type \S+|unable to retrieve the complete list of server APIs`)
)

// Lack returns what the cluster would need, if an error says that a service or a container
// cannot be reached, or that a program or a kind is unknown. Otherwise it is "".
func Lack(text string) string {
	if found := dialError.FindString(text); found != "" {
		return "a service outside the cluster, for which it can be given a stand-in (" + strings.TrimRight(found, ":") + ")"
	}
	if strings.Contains(text, "a node that steadyenv simulates") {
		return "real containers, whose logs it reads or in which it runs commands"
	}
	if found := noProgram.FindString(text); found != "" {
		return "a program from its image, which is not on the PATH (" + found + ")"
	}
	if found := unknownKind.FindString(text); found != "" {
		return "a kind that the cluster or its scheme lacks (" + found + ")"
	}
	return ""
}

// lostRace matches the API server's refusals of a write that was valid until somebody else wrote first.
var lostRace = regexp.MustCompile(`metadata\.(uid|resourceVersion)|no new finalizers|rejected our request|[Pp]recondition`)

// asksForServiceRange reports whether a write is the usual way to learn the range of the Services' addresses, which is to be refused
// one outside it. Such a Service has nothing but that address.
func asksForServiceRange(w *history.Request) bool {
	if w.Resource != "services" || w.Verb != "create" {
		return false
	}
	spec, _ := codec.Fields(w.Body)["spec"].(map[string]any)
	return spec["clusterIP"] != nil && spec["clusterIP"] != corev1.ClusterIPNone && spec["selector"] == nil && strings.Contains(w.Message, "spec.clusterIP")
}

// InvalidWrites returns the first write to each object that the server has refused as invalid, unless a later write to it has succeeded.
func InvalidWrites(records []*history.Record) (open []*history.Record) {
	for _, r := range records {
		w := r.Request
		if w == nil || !w.IsWrite() || IsRoutine(w.Object) || w.IsCall() {
			continue
		}
		isSame := func(earlier *history.Record) bool {
			v := earlier.Request
			return v.Spelled() == w.Spelled() && (v.Object == w.Object || v.GenerateName != "" && v.GenerateName == w.GenerateName)
		}
		invalid := w.Code == http.StatusUnprocessableEntity || w.Code == http.StatusBadRequest || w.Code == http.StatusRequestEntityTooLarge
		switch {
		case w.Accepted():
			open = slices.DeleteFunc(open, isSame)
		case invalid && !lostRace.MatchString(w.Message) && !asksForServiceRange(w) && !slices.ContainsFunc(open, isSame):
			open = append(open, r)
		}
	}
	return open
}
