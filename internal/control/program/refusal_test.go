package program

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

func TestWhichResetsCanBeFollowed(t *testing.T) {
	const plain, deleting = `{"apiVersion":"v1","kind":"Any","metadata":{"uid":"1"}}`, `{"apiVersion":"v1","kind":"Any","metadata":{"uid":"1","deletionTimestamp":"2020-01-01T00:00:00Z"}}`
	g, began := NewWithT(t), &history.Record{Mark: &history.Mark{Kind: history.ResetBegan}}
	for _, c := range []struct {
		resource, before, after string
		want                    bool
	}{
		{"pods", plain, "", true},
		{"widgets.example.com", plain, plain, true},
		{"configmaps", plain, plain, true},
		{"configmaps", "", plain, false},
		{"configmaps", deleting, plain, false},
		{"pods", plain, plain, false},
		{"endpointslices.discovery.k8s.io", plain, plain, false},
		{"customresourcedefinitions.apiextensions.k8s.io", plain, "", false},
	} {
		change := &history.Record{Change: &history.Change{Object: history.Object{Resource: c.resource}, Before: []byte(c.before), After: []byte(c.after)}}
		g.Expect(canBeFollowed([]*history.Record{began, change})).To(Equal(c.want), "%+v", c)
		g.Expect(canBeFollowed([]*history.Record{change, began})).To(BeTrue(), "a client has made that change")
	}
	g.Expect(canBeFollowed(nil)).To(BeFalse(), "a pause for another reason ends in a restart")
}
