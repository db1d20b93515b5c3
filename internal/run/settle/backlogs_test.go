package settle

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/control/running"
)

func TestBacklogIsJudgedByWhatFollowsAWake(t *testing.T) {
	g, actor, log, start := NewWithT(t), &history.Actor{}, history.NewLog(""), time.Unix(1e9, 0)
	w, subject := newBacklogWatcher(actor), running.Subject{Kind: "Job", Namespace: "n", Name: "a"}
	judge := func(certain bool, after time.Duration) progress {
		records, _ := log.Since(w.read)
		w.follow(records)
		return w.judge(running.Task{Certain: certain, Reaction: time.Second, Subject: &subject}, start, start.Add(after))
	}
	wakeUp := func() { w.wakes[subject] = wake{count: w.wakes[subject].count + 1, after: history.Now(), at: start} }
	refuse := func(ownerKind string) {
		body := `{"apiVersion":"v1","kind":"Pod","metadata":{"ownerReferences":[{"controller":true,"name":"a","kind":"` + ownerKind + `"}]}}`
		log.Add(history.Record{Actor: actor, Request: &history.Request{
			Verb: "create", Object: history.Object{Resource: "pods", Namespace: "n"}, GenerateName: "a-", Number: 1, Code: 403, Body: []byte(body),
		}})
	}
	change := func(resource string) {
		log.Add(history.Record{Change: &history.Change{Object: history.Object{Resource: resource}, After: []byte("x")}})
	}

	g.Expect([]progress{judge(true, 0), judge(false, 0), judge(false, time.Second)}).To(Equal([]progress{working, working, sleeping}))
	wakeUp()
	g.Expect(judge(false, time.Second)).To(Equal(answered))
	refuse("DaemonSet")
	g.Expect(judge(true, time.Hour)).To(Equal(working), "certain work is never given up")
	refuse("Job")
	change("events")
	g.Expect(judge(true, 0)).To(Equal(answered))
	for range maxWakes - 1 {
		change("resourcequotas")
		g.Expect(judge(true, 0)).To(Equal(sleeping), "a change may have lifted the refusal")
		wakeUp()
		g.Expect(judge(true, 0)).To(Equal(working))
		refuse("Job")
	}
	change("widgets")
	g.Expect([]progress{judge(true, 0), judge(true, time.Second)}).To(Equal([]progress{working, answered}))
}

func TestABacklogPassesOverEventsAndLeasesButNotKindsWithSimilarNames(t *testing.T) {
	for resource, counts := range map[string]bool{"events": false, "leases.coordination.k8s.io": false, "leasesets.example.com": true} {
		w := newBacklogWatcher(&history.Actor{})
		w.follow([]*history.Record{{Seq: 1, Change: &history.Change{Object: history.Object{Resource: resource}, After: []byte("x")}}})
		NewWithT(t).Expect(w.changed != 0).To(Equal(counts), "a change of "+resource)
	}
}

func TestABacklogNotesEveryRefusedWriteButAnEvents(t *testing.T) {
	for resource, noted := range map[string]int{"events": 0, "events.events.k8s.io": 0, "eventsources.argoproj.io": 1} {
		w := newBacklogWatcher(&history.Actor{})
		w.follow([]*history.Record{{Actor: w.actor, Request: &history.Request{Verb: "delete", Object: history.Object{Resource: resource}, Number: 1, Code: 403}}})
		NewWithT(t).Expect(w.refused).To(HaveLen(noted), resource)
	}
}
