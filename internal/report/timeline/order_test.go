package timeline

import (
	"slices"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/report/story"
	"github.com/steadyenv/steadyenv/internal/testkit/script"
)

func TestCausesComeBeforeTheirEffects(t *testing.T) {
	g, s := NewWithT(t), script.New()
	// The patch is sent first and stored last. The create is answered after the reconcile that it has caused.
	sent := s.Mark(nil, history.Step, "begin").Seq
	s.Mark(nil, history.Step, "go on")
	s.Write(script.Test, "create", "Widget ns/a", "", func(*history.Request) {
		s.Reconcile("Widget ns/a", s.Event(history.Enqueued), history.Result{}, func() { s.Write(script.Operator, "create", "Pod ns/a", "") })
	})
	s.Write(script.System, "patch", "Pod ns/a", "spec: {a: 1}", func(r *history.Request) { r.Began = sent })
	// The change of an unknown client is recorded after its event.
	node := history.Object{Resource: "nodes", Name: "n"}
	s.Add(history.Record{Actor: script.Operator, Event: &history.Event{Type: history.Created, Object: node, Revision: 9}})
	s.Add(history.Record{Change: &history.Change{Object: node, Revision: 9, After: script.Encode("Node n", "")}})

	_, rows := layOut(story.New(s.Records()), 0)
	var order []string
	for _, r := range rows {
		order = append(order, r.Kind+" "+r.Object)
	}
	g.Expect(order).To(HaveExactElements("mark ", "mark ", "write Widget ns/a", "event Widget ns/a", "reconcile ", "read Widget ns/a",
		"write Pod ns/a", "write Pod ns/a", "result ", "write Node n", "event Node n"))
	g.Expect(rows[7].Text).To(HavePrefix("patched"))
	g.Expect(slices.IsSortedFunc(rows, func(a, b *row) int { return a.at.time.Compare(b.at.time) })).To(BeTrue())
}
