package plan

import (
	"math/rand/v2"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/internal/api/vary"
)

func TestEveryPlanSurvivesItsName(t *testing.T) {
	g, random := NewWithT(t), rand.New(rand.NewPCG(1, 2))
	writes := []Match{
		{Verb: "create", Resource: "secrets", Namespace: "default", Name: "key"},
		{Verb: "update", Resource: "jobs.batch/status", Namespace: "a", Name: "b"},
		{Verb: "deletecollection", Resource: "pods", Namespace: "default"},
		{Verb: "deletecollection", Resource: "nodes"},
		{Verb: "create", Resource: "pods", Namespace: "a", Name: "r-*-worker-*"},
		{Verb: "patch", Resource: "clusterroles.rbac.authorization.k8s.io", Name: "system:a b"},
	}
	for range 500 {
		p, step := Race{Disturbance: Disturbances[random.IntN(len(Disturbances))]}, 1+random.IntN(8)
		switch p.Disturbance {
		case Lag, LagOwnWrites:
			p.Resource, p.From, p.To = "widgets.example.com", step, step+random.IntN(2)
		case Missed:
			p.From, p.To = step, step+random.IntN(2)
		case FailedRead:
			p.Request, p.Step, p.Nth = Match{Verb: "list", Resource: "pods", Namespace: "default"}, step, 1
		case OlderState:
			p.To = step + 1
			fallthrough
		default:
			p.Request = writes[random.IntN(len(writes))]
			if random.IntN(2) == 0 {
				p.Step, p.Nth = step, 1+random.IntN(12)
			}
		}
		parsed, err := ParseRace(" "+p.String()+"\r\n", 9)
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(parsed == p).To(BeTrue(), "%s", p)
	}
}

func TestBadPlansAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"": "not a plan", "crash": "not a plan", "explode after create pods a/b": "not a plan", "miss steps 2-1": "not a plan",
		"crash after steps 1-2": "not a plan", "lag pods in step 4": "the scenario has 3", "lag pods in step 0": "not a plan",
	} {
		NewWithT(t).Expect(ParseRace(text, 3)).Error().To(MatchError(ContainSubstring(want)), text)
	}
}

func TestEditsCombineAndShrink(t *testing.T) {
	g := NewWithT(t)
	spec := func(fields map[string]any) map[string]any { return map[string]any{"kind": "Stall", "spec": fields} }
	s := &Sample{Name: "Stall a", Object: Object{Content: spec(map[string]any{"size": int64(1), "sign": "open"})}}
	raise := NewEdit(vary.Change{Name: "raise size"}, s.Object.Content, spec(map[string]any{"size": int64(2), "sign": "open"}))
	drop := NewEdit(vary.Change{Name: "leave out sign"}, s.Object.Content, spec(map[string]any{"size": int64(1)}))
	g.Expect(s.Object.With(raise, drop).Content).To(Equal(spec(map[string]any{"size": int64(2)})))
	g.Expect(s.Object.Content["spec"]).To(HaveLen(2))
	both := s.Varied(raise, drop)
	g.Expect(both.Name).To(Equal("Stall a: raise size and leave out sign"))
	g.Expect(both.Smaller()).To(ConsistOf(HaveField("Name", "Stall a: raise size"), HaveField("Name", "Stall a: leave out sign")))
	g.Expect(s.Varied(raise).Smaller()).To(BeEmpty())
}
