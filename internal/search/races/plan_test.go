package races

import (
	"math/rand/v2"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/fault"
)

func TestEveryPlanSurvivesItsName(t *testing.T) {
	g, random := NewWithT(t), rand.New(rand.NewPCG(1, 2))
	writes := []fault.Match{
		{Verb: "create", Resource: "secrets", Namespace: "default", Name: "key"},
		{Verb: "update", Resource: "jobs.batch/status", Namespace: "a", Name: "b"},
		{Verb: "deletecollection", Resource: "pods", Namespace: "default"},
		{Verb: "deletecollection", Resource: "nodes"},
		{Verb: "create", Resource: "pods", Namespace: "a", Name: "r-*-worker-*"},
		{Verb: "patch", Resource: "clusterroles.rbac.authorization.k8s.io", Name: "system:a b"},
	}
	for range 2000 {
		p, step := plan{disturbance: disturbances[random.IntN(len(disturbances))]}, 1+random.IntN(8)
		switch p.form {
		case resourceInSteps:
			p.resource, p.from, p.to = "widgets.example.com", step, step+random.IntN(2)
		case inSteps:
			p.from, p.to = step, step+random.IntN(2)
		case atWriteThenStep:
			p.to = step + 1
			fallthrough
		case atWrite:
			p.write = writes[random.IntN(len(writes))]
			if random.IntN(2) == 0 {
				p.step, p.nth = step, 1+random.IntN(12)
			}
		}
		parsed, err := parsePlan(" "+p.String()+"\r\n", 9)
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(parsed == p).To(BeTrue(), "%s", p)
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
