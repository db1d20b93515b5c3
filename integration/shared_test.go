package integration

import (
	"context"
	"os"
	"testing"

	"github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/framework/ginkgoenv"
	"github.com/steadyenv/steadyenv/operator"
)

func TestFixtureForSubtests(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	starts := 0
	startOperator(t, c, operator.Config{Setup: func(ctx context.Context, mgr manager.Manager) error {
		starts++
		return echo(nil)(ctx, mgr)
	}})
	g.Expect(c.Client().Create(ctx, account("older"))).To(Succeed())
	for name, back := range map[string]framework.Return{"rewind": framework.Rewind, "reset": framework.Reset} {
		t.Run(name, func(t *testing.T) {
			builds := 0
			enter := framework.Fixture(t, back, func() {
				builds++
				NewWithT(t).Expect(c.Client().Create(ctx, configMap("shared"))).To(Succeed())
				framework.Create(t, c, account("fixture"))
			}, c)
			for range 2 {
				t.Run("spoils it", func(t *testing.T) {
					g, before := NewWithT(t), starts
					enter(t)
					g.Expect(starts > before).To(Equal(name == "reset"))
					g.Expect(builds).To(Equal(1))
					g.Expect(get(c.Client(), secret("shared"))()).To(Succeed(), "the operator's work belongs to it")
					g.Expect(c.Client().Delete(ctx, configMap("shared"))).To(Succeed())
					g.Expect(c.Client().Create(ctx, configMap("own"))).To(Succeed())
					blocked := account("fixture")
					blocked.Finalizers = []string{"test.steadyenv.io/keep"}
					g.Expect(c.Client().Update(ctx, blocked)).To(Succeed())
				})
			}
		})
		g.Expect(get(c.Client(), account("older"))()).To(Succeed())
		for _, gone := range []func() error{get(c.Client(), configMap("shared")), get(c.Client(), secret("shared")), get(c.Client(), configMap("own")), get(c.Client(), account("fixture"))} {
			g.Expect(gone()).To(beNotFound())
		}
	}
}

func TestFixtureRefusesTwoTestsAtOnce(t *testing.T) {
	g, _, c := borrow(t, plainPool)
	enter := framework.Fixture(t, framework.Rewind, func() {}, c)
	first, inner, second := newFakeT(t, "a"), newFakeT(t, "a/inner"), newFakeT(t, "ab")
	first.run(func() { enter(first) })
	g.Expect(inner.run(func() { enter(inner) }).end()).To(BeEmpty())
	g.Expect(second.run(func() { enter(second) }).end()).To(ConsistOf(ContainSubstring("-a is still using the fixture")))
	g.Expect(first.end()).To(BeEmpty())
}

// describeFixtures counts each container's returns, and looks at what its specs find.
func describeFixtures() {
	var c *cluster.Cluster
	var returns []string
	ginkgo.BeforeSuite(func() { c = framework.Start(ginkgo.GinkgoT(), cluster.Config{}) })
	fixture := func(name string) {
		back := func(t framework.TB, clusters ...*cluster.Cluster) {
			returns = append(returns, name)
			framework.Rewind(t, clusters...)
		}
		ginkgoenv.Fixture(func() []*cluster.Cluster { return []*cluster.Cluster{c} }, back, func() {
			Expect(c.Client().Create(context.Background(), account(name))).To(Succeed())
		})
	}
	spec := func(there ...string) {
		ginkgo.It("finds its fixtures and no more", func(ctx context.Context) {
			for _, name := range there {
				Expect(c.Client().Delete(ctx, account(name))).To(Succeed())
			}
			for _, name := range []string{"outer", "inner", "own"} {
				Expect(c.Client().Create(ctx, account(name))).To(Succeed())
			}
		})
	}
	for range 2 {
		ginkgo.Describe("outer", ginkgo.Ordered, func() {
			fixture("outer")
			spec("outer")
			ginkgo.Describe("inner", func() {
				fixture("inner")
				spec("outer", "inner")
				spec("outer", "inner")
			})
			spec("outer")
			ginkgo.AfterAll(func() {
				Expect(returns).To(HaveExactElements("outer", "outer", "inner", "inner", "inner", "outer"))
			})
			ginkgo.BeforeAll(func() { returns = nil })
		})
	}
}

func init() {
	roles["ginkgo-fixtures"] = func() {
		asTest(func(t *testing.T) {
			RegisterFailHandler(ginkgo.Fail)
			ginkgoenv.Guard()
			describeFixtures()
			ginkgo.RunSpecs(t, "fixtures")
		})
	}
}

func TestGinkgoFixturesNest(t *testing.T) {
	takeTurn(t)
	cmd := command(t, must(os.Executable()))
	cmd.Env = append(os.Environ(), roleVariable+"=ginkgo-fixtures")
	out, err := cmd.CombinedOutput()
	NewWithT(t).Expect(string(out), err).To(ContainSubstring("8 Passed"), string(out))
}
