package compare

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
)

// made is the operator's creation of a custom object, with further fields in JSON.
func made(name, fields string) facts.Write {
	object := map[string]any{"apiVersion": "example.com/v1", "kind": "Thing", "metadata": map[string]any{"name": name, "generation": 2}}
	if err := json.Unmarshal([]byte("{"+fields+"}"), &object); err != nil {
		panic(err)
	}
	data, _ := json.Marshal(object)
	return facts.Write{Change: &history.Change{Object: history.Object{Resource: "things.example.com", Name: name}, After: data}, By: history.Operator}
}

func after(writes ...facts.Write) *facts.State { return new(facts.Builder).After(writes) }

func TestDifferencesAreGraded(t *testing.T) {
	ready := func(status, reason string) string {
		return fmt.Sprintf(`"status":{"conditions":[{"type":"Other","status":"True"},{"type":"Ready","status":%q,"reason":%q}]}`, status, reason)
	}
	const none = `"status":{"conditions":[{"type":"Other","status":"True"}]}`
	for _, c := range []struct {
		want, got, path string
		history         bool
	}{
		{ready("True", "A"), ready("False", "B"), "status.conditions[type=Ready].status", false},
		{ready("True", "A"), none, "status.conditions[type=Ready].status", false},
		{ready("False", "A"), none, "status.conditions[type=Ready].status", true},
		{ready("True", "A"), ready("True", "B"), "status.conditions[type=Ready].reason", true},
		{`"status":{"observedGeneration":2}`, `"status":{"observedGeneration":1}`, "status.observedGeneration", false},
		{`"spec":{"at":"2020-01-02T03:04:05Z"}`, `"spec":{}`, "spec.at", false},
	} {
		g := NewWithT(t)
		differences := NewKnowledge(nil).Compare(after(made("a", c.want)), after(made("a", c.got)))
		g.Expect(differences).To(ConsistOf(HaveField("Field.Path", c.path)), c.got)
		g.Expect(differences[0].IsHistory(false)).To(Equal(c.history), c.got)
	}
}

func TestTimesAreKnownInTheUsualForms(t *testing.T) {
	g, now := NewWithT(t), time.Now()
	texts := []string{now.String(), fmt.Sprint(now.Unix()), fmt.Sprint(now.UnixMilli()), fmt.Sprint(now.UnixNano())}
	for _, layout := range []string{time.RFC3339, time.RFC3339Nano, time.RFC1123, time.RFC1123Z, time.RFC850, time.UnixDate, time.ANSIC, time.DateTime, "20060102150405", "20060102-150405"} {
		texts = append(texts, now.UTC().Format(layout))
	}
	for _, text := range texts {
		g.Expect(withoutTimes("at "+text+";", "T")).To(Equal("at T;"), text)
	}
	g.Expect(withoutTimes(strings.Join(texts, "\"<a>\n"), "T")).To(Equal(strings.Repeat("T\"<a>\n", len(texts)-1) + "T"))
	g.Expect(withoutTimes("1073741824 bytes", "T")).To(Equal("1073741824 bytes"))
}

func TestGeneratedAndDrawnNamesBecomeStars(t *testing.T) {
	g, k := NewWithT(t), NewKnowledge(nil)
	generated := func(prefix, suffix string) facts.Write {
		return made(prefix+suffix, fmt.Sprintf(`"metadata":{"name":"%s%s","generateName":"%[1]s"}`, prefix, suffix))
	}
	names := k.Names(after(generated("job-", "abcde"), generated("job-abcde-", "fghij"), generated("db-", "0")))
	g.Expect(names.Plain("job-abcde-fghij of job-abcde, and db-0")).To(Equal("job-*-* of job-*, and db-0"))

	run := func(word string) *facts.State {
		return after(made("app-config", `"spec":{"child":"app-`+word+`"}`), made("app-"+word, ""), made("app-"+word+"-head", ""))
	}
	g.Expect(k.Compare(run("bcdfg"), run("hjklm"))).NotTo(BeEmpty())
	g.Expect(k.LearnNames(run("bcdfg"), run("hjklm"))).To(BeTrue())
	g.Expect(k.Compare(run("bcdfg"), run("npqrs"))).To(BeEmpty())
	g.Expect(k.Names(run("npqrs")).Plain("app-config app-npqrs")).To(Equal("app-config app-*"))
}

func TestWhatKubernetesAloneHasWrittenIsNotCompared(t *testing.T) {
	revision := made("revision", "")
	revision.By = history.System
	k, want, got := NewKnowledge(nil), after(made("a", "")), after(made("a", ""), revision)
	NewWithT(t).Expect(append(k.Compare(want, got), k.CompareCounts([]*facts.State{want}, got)...)).To(BeEmpty())
}

func TestAMaskCoversWhatIsBelowItsField(t *testing.T) {
	g, mask := NewWithT(t), Mask{Field: "status.items[*].seen"}
	g.Expect(mask.covers("status.items[3].seen.at")).To(BeTrue())
	g.Expect(mask.covers("status.items[name=a].seen")).To(BeTrue())
	g.Expect(mask.covers("status.items[3].seenBy")).To(BeFalse())
	g.Expect(Mask{Field: "spec.containers[0].image"}.covers("spec.containers[name=a].image")).To(BeTrue())
	g.Expect(Mask{Field: "spec.args[0]"}.covers("spec.args[1]")).To(BeFalse())

	k, bare := NewKnowledge([]Mask{{Field: "spec.notes.a"}}), after(made("a", ""))
	g.Expect(k.Compare(bare, after(made("a", `"spec":{"notes":{"a":"1"}}`)))).To(BeEmpty())
	g.Expect(k.Compare(bare, after(made("a", `"spec":{"notes":{"a":"1","b":"2"}}`)))).To(HaveLen(1))
}

// deleted is the deletion of what a write has made.
func deleted(w facts.Write, by history.Role) facts.Write {
	return facts.Write{Change: &history.Change{Object: w.Object, Before: w.After}, By: by}
}

func TestCountsDifferOnlyBeyondThoseOfEveryWantedRun(t *testing.T) {
	g, k, a := NewWithT(t), NewKnowledge(nil), made("a", "")
	once, twice := after(a), after(a, deleted(a, history.Operator), a)
	g.Expect(k.CompareCounts([]*facts.State{once}, twice)).To(ConsistOf(And(HaveField("Kind", TooOften), HaveField("Got", 2), HaveField("GotDeletes", 1))))
	g.Expect(k.CompareCounts([]*facts.State{once, twice}, twice)).To(BeEmpty())
}

func TestARandomValueMayDifferButNeitherGoMissingNorLoseItsCopy(t *testing.T) {
	g, k := NewWithT(t), NewKnowledge(nil)
	run := func(password, copied string) *facts.State {
		return after(made("server", `"spec":{"password":`+password+`}`), made("user", `"spec":{"url":"db://`+copied+`"}`))
	}
	first := run(`"aaaaaaaa"`, "aaaaaaaa")
	g.Expect(k.Absorb(first, run(`"bbbbbbbb"`, "bbbbbbbb"))).To(BeEmpty())
	g.Expect(k.Compare(first, run(`"cccccccc"`, "cccccccc"))).To(BeEmpty())
	g.Expect(k.Compare(first, run(`"cccccccc"`, "dddddddd"))).To(ConsistOf(HaveField("Kind", Unequal)))
	g.Expect(k.Compare(first, run("null", "cccccccc"))).To(ConsistOf(HaveField("Field.Path", "spec.password")))
}

func TestAChildThatIsMadeForADeletedOwnerCountsOnlyInALoop(t *testing.T) {
	owner, child := made("owner", `"metadata":{"uid":"1"}`), made("child", `"metadata":{"ownerReferences":[{"uid":"1"}]}`)
	run := func(by history.Role, again int) *facts.State {
		writes := []facts.Write{owner, child, deleted(owner, by), deleted(child, history.System)}
		for range again {
			writes = append(writes, child, deleted(child, history.System))
		}
		return after(writes...)
	}
	g, k := NewWithT(t), NewKnowledge(nil)
	g.Expect(k.CompareCounts([]*facts.State{run(history.Operator, 0)}, run(history.Operator, 1))).To(BeEmpty())
	g.Expect(k.CompareCounts([]*facts.State{run(history.Operator, 0)}, run(history.Operator, 9))).To(ConsistOf(HaveField("Got", 10)))
	g.Expect(k.CompareCounts([]*facts.State{run(history.Test, 0)}, run(history.Test, 9))).To(BeEmpty())
}

func TestAHashIsNotTakenForADrawnName(t *testing.T) {
	g, k := NewWithT(t), NewKnowledge(nil)
	undisturbed := after(made("app-aaaaa-1", ""), made("app-bbbbb-2", ""))
	g.Expect(k.LearnNames(undisturbed, undisturbed)).To(BeFalse())
	g.Expect(k.LearnNames(after(made("app-aaaaa-3", "")), after(made("app-bbbbb-3", "")))).To(BeFalse())
}

func TestNumberedNamesAreOneSeries(t *testing.T) {
	for name, want := range map[string]string{"db-0": "db-N", "db-12-data": "db-N-data", "graph-r00002": "graph-N", "api-v2": "api-v2", "s3": "s3"} {
		NewWithT(t).Expect(ID{Name: name}.Series().Name).To(Equal(want))
	}
}
