package history

import (
	"math/rand/v2"
	"testing"

	. "github.com/onsi/gomega"
)

// A log that calls its answer complete has every change, however much it has had to forget.
func TestALogKnowsWhatItHasForgotten(t *testing.T) {
	g, random := NewWithT(t), rand.New(rand.NewPCG(1, 0))
	log, large := NewLog("c"), make([]byte, MaxBytes/20)
	var pods []*Record
	incomplete := 0
	for revision := Revision(1); revision <= 500; revision++ {
		r := log.Add(Record{Change: &Change{Object: Object{Resource: []string{"pods", "secrets"}[random.IntN(2)]}, Revision: revision, After: large}})
		if r.Change.Resource == "pods" {
			pods = append(pods, r)
		}
		if len(pods) == 0 {
			continue
		}
		i := max(0, len(pods)-1-random.IntN(20))
		changes, complete := log.Changes("pods", pods[i].Change.Revision)
		g.Expect(complete).To(Equal(len(changes) == len(pods)-1-i))
		g.Expect(log.LastChange("pods")).To(Equal(pods[len(pods)-1].Change.Revision))
		records, whole := log.Since(pods[i].Seq)
		g.Expect(whole).To(Equal(len(records) == int(revision-pods[i].Change.Revision)))
		if !complete {
			incomplete++
		}
	}
	g.Expect(incomplete).To(BeNumerically("~", 250, 200))
	g.Expect(log.bytes).To(BeNumerically("<=", MaxBytes))
}

func TestALogKeepsItsLatestRecords(t *testing.T) {
	g, log := NewWithT(t), NewLog("c")
	for range MaxRecords + 10 {
		log.Mark(nil, Step, "")
	}
	records, complete := log.Since(0)
	g.Expect(complete).To(BeFalse())
	g.Expect(len(records)).To(Equal(MaxRecords))
	g.Expect(records[MaxRecords-1].Seq).To(Equal(Now()))
}

func TestLogsMergeInOneOrder(t *testing.T) {
	a, b := NewLog("a"), NewLog("b")
	want := []*Record{a.Mark(nil, Step, ""), b.Mark(nil, Step, ""), a.Mark(nil, Step, "")}
	records, _ := Merge(0, b, a)
	NewWithT(t).Expect(records).To(Equal(want))
}

func TestEachChangeHasItsWriter(t *testing.T) {
	g, log, pod := NewWithT(t), NewLog("c"), Object{"pods", "n", "a"}
	var began Seq
	begin := func() { began = Now() }
	write := func(r Request) *Record {
		r.Began, r.Stored, r.Number = began, true, 1
		return log.Add(Record{Request: &r})
	}
	change := func(revision Revision, before, after string) *Record {
		return log.Add(Record{Change: &Change{pod, revision, []byte(before), []byte(after)}})
	}
	begin()
	created, create := change(1, "", "a"), write(Request{Verb: "create", Object: pod, Revision: 1})
	begin()
	idlePatch := write(Request{Verb: "patch", Object: pod, Revision: 1})
	begin()
	bind, bound := write(Request{Verb: "create", Object: pod, Subresource: "binding"}), change(2, "a", "b")
	begin()
	untapped, idleUpdate := change(3, "b", "c"), write(Request{Verb: "update", Object: pod, Revision: 3, Expected: 3})
	begin()
	lastFinalizer, removed := write(Request{Verb: "update", Object: pod, Revision: 3, Expected: 3, Removed: true}), change(4, "c", "")
	change(5, "", "a")
	begin()
	sweep, swept := write(Request{Verb: "deletecollection", Object: Object{Resource: "pods", Namespace: "n"}}), change(6, "a", "")

	records, _ := log.Since(0)
	index := NewIndex(records)
	for change, writer := range map[*Record]*Record{created: create, bound: bind, untapped: nil, removed: lastFinalizer, swept: sweep} {
		g.Expect(index.WriterOf(change)).To(BeIdenticalTo(writer), "revision %d", change.Change.Revision)
	}
	g.Expect(append(index.ChangesOf(idlePatch), index.ChangesOf(idleUpdate)...)).To(BeEmpty())
}
