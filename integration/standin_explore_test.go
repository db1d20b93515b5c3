package integration

import (
	"context"
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/explore"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
)

func TestExploreFindsABucketThatIsMadeTwice(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	fake := &cloud{}
	service := framework.StandIn(t, c, fake)
	search := func(careful bool, only string) *explore.Report {
		return must(explore.Run(ctx, c, explore.Scenario{
			Operator:  operator.Config{Setup: bucketMaker(service.URL(), careful)},
			Replay:    only,
			BeforeRun: func(context.Context) error { fake.takeBuckets(); return nil },
			Steps:     []explore.Step{func(ctx context.Context, cl client.Client) error { return cl.Create(ctx, configMap("a")) }},
			Check: func(context.Context, client.Client) error {
				fake.mu.Lock()
				defer fake.mu.Unlock()
				if len(fake.buckets) != 1 {
					return fmt.Errorf("the cloud has %d buckets", len(fake.buckets))
				}
				return nil
			},
		}))
	}
	const lostReply = "lose the reply to create stand-in /v1/buckets"
	g.Expect(fmt.Sprint(search(false, lostReply).Findings)).To(containAll("the cloud has 2 buckets", "/v1/buckets"))
	careful := search(true, "")
	g.Expect(careful.Findings).To(BeEmpty())
	g.Expect(careful.Tried).To(And(HaveKey("crash after create stand-in /v1/buckets"), HaveKey(lostReply)))
}

func TestExploreTakesAControllerWithoutAManager(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	const race = "crash after create secrets default/a"
	report := must(explore.Run(ctx, c, explore.Scenario{
		Operator: operator.Config{Run: plainController(0, realClock)}, Replay: race,
		Steps: []explore.Step{func(ctx context.Context, cl client.Client) error { return cl.Create(ctx, configMap("a")) }},
	}))
	g.Expect(report.Findings).To(BeEmpty())
	g.Expect(report.Tried).To(HaveKey(race))
}
