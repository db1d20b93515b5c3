package propose

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/internal/api/vary"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

func TestAFeatureIsTurnedOffWhileOthersAreTurnedOn(t *testing.T) {
	g := NewWithT(t)
	sample := map[string]any{"spec": map[string]any{"storage": true, "tls": map[string]any{"strict": false}, "backup": false, "jobs": []any{map[string]any{"on": false}}}}
	all, err := vary.Of(sample, nil)
	g.Expect(err).To(Succeed())
	var edits []plan.Edit
	for _, c := range all.Changes {
		edits = append(edits, plan.NewEdit(c, sample, c.Candidates()[0]))
	}
	g.Expect(crossedSwitches(edits)).To(ConsistOf(WithTransform(plan.NameOf, Equal("turn off spec.storage and turn on spec.backup and turn on spec.tls.strict"))))
}
