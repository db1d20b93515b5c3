package explore

import (
	"math/rand/v2"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/internal/api/objdiff"
)

func TestEveryPlanSurvivesItsName(t *testing.T) {
	g, random := NewWithT(t), rand.New(rand.NewPCG(1, 2))
	writes := []string{"create secrets default/key", "update jobs.batch/status a/b", "deletecollection pods default", "create pods a/worker-*", "patch clusterroles.rbac.authorization.k8s.io system:a b"}
	for range 2000 {
		p, step := plan{kind: disturbances[random.IntN(len(disturbances))]}, 1+random.IntN(8)
		switch p.kind {
		case lag, lagOwnWrites:
			p.resource, p.from, p.to = "widgets.example.com", step, step
		case missed:
			p.from, p.to = step, step+random.IntN(2)
		default:
			if p.target.write = writes[random.IntN(len(writes))]; random.IntN(2) == 0 {
				p.target.step, p.target.nth = step, 1+random.IntN(12)
			}
			if p.kind == olderState {
				p.to = step + 1
			}
		}
		g.Expect(parsePlan(" "+p.String()+"\r\n", 9)).To(Equal(p), "%s", p)
	}
}

func TestBadPlansAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"": "not a plan", "crash": "not a plan", "explode after create pods a/b": "not a plan", "miss steps 2-1": "not a plan",
		"crash after steps 1-2": "not a plan", "lag pods in step 4": "the scenario has 3", "lag pods in step 0": "not a plan",
	} {
		NewWithT(t).Expect(parsePlan(text, 3)).Error().To(MatchError(ContainSubstring(want)), text)
	}
}

func TestAMaskCoversWhatIsBelowItsField(t *testing.T) {
	g, mask := NewWithT(t), Mask{Field: "status.items[*].seen"}
	g.Expect(mask.covers(objdiff.Field{Path: "status.items[3].seen.at"})).To(BeTrue())
	g.Expect(mask.covers(objdiff.Field{Path: "status.items[3].seenBy"})).To(BeFalse())
	mask.Field = "metadata.annotations.a"
	g.Expect(mask.covers(objdiff.Field{Path: "metadata.annotations", After: map[string]any{"a": "1"}})).To(BeTrue())
	g.Expect(mask.covers(objdiff.Field{Path: "metadata.annotations", After: map[string]any{"a": "1", "b": "2"}})).To(BeFalse())
}

func TestGeneratedNamesBecomeTheirPrefixes(t *testing.T) {
	var n names
	n.learn(&metav1.ObjectMeta{GenerateName: "job-", Name: "job-abcde"})
	n.learn(&metav1.ObjectMeta{GenerateName: "job-abcde-", Name: "job-abcde-fghij"})
	n.learn(&metav1.ObjectMeta{GenerateName: "db-", Name: "db-0"})
	NewWithT(t).Expect(n.withPrefixes("job-abcde-fghij of job-abcde, and db-0")).To(Equal("job-*-* of job-*, and db-0"))
}
