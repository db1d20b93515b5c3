package settle

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

func TestEveryWriteButAnEventsIsProgress(t *testing.T) {
	for resource, progress := range map[string]int{"events": 0, "events.events.k8s.io": 0, "eventsources.argoproj.io": 1, "pods": 1} {
		var writes writeCounts
		writes.follow([]*history.Record{{
			Actor:   &history.Actor{Role: history.Operator},
			Request: &history.Request{Verb: "update", Object: history.Object{Resource: resource}, Number: 1, Stored: true},
		}})
		NewWithT(t).Expect(writes.progress).To(Equal(progress), resource)
	}
}
