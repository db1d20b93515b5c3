package integration

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/cluster"
	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
	"github.com/steadyenv/steadyenv/explore"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
	"github.com/steadyenv/steadyenv/testhook"
)

const keyPairPlan = "crash after create secrets default/key"

func keyPair(mended bool) explore.Scenario { return lookalikes["SecondSecretMissing"].scenario(mended) }

func plansOf(findings []explore.Finding) (plans []string) {
	for _, f := range findings {
		plans = append(plans, f.Plan)
	}
	return plans
}

func TestExploreLeavesTheClusterAsItWas(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	g.Expect(c.Client().Create(ctx, account("earlier"))).To(Succeed())
	scenario := keyPair(false)
	scenario.Check = needs(account("earlier"))

	test := newFakeT(t, "explores")
	test.run(func() { framework.Explore(test, c, scenario) })
	g.Expect(test.end()).To(ConsistOf(containAll("secrets default/cert is missing", "creating Secret default/key", "<- here", keyPairPlan)))
	g.Expect(get(c.Client(), account("earlier"))()).To(Succeed())
	g.Expect(get(c.Client(), configMap("app"))()).To(beNotFound())
	g.Expect(c.Reset(ctx)).To(Succeed())
	g.Expect(get(c.Client(), account("earlier"))()).To(beNotFound(), "its own checkpoint stays")
}

// needs is a step that fails unless obj exists.
func needs(obj client.Object) explore.Step {
	return func(_ context.Context, cl client.Client) error { return get(cl, obj)() }
}

func TestExploreTakesAdvice(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	run := func(edit func(*explore.Scenario)) *explore.Report {
		scenario := keyPair(false)
		edit(&scenario)
		return must(explore.Run(ctx, c, scenario))
	}
	whole := run(func(s *explore.Scenario) { s.Accept = []string{keyPairPlan} })
	g.Expect(whole).To(And(HaveField("Findings", BeEmpty()), HaveField("Accepted", HaveLen(1))))

	masked := func(s *explore.Scenario) { s.Ignore = []explore.Mask{{Resource: "secrets", Name: "cert"}} }
	g.Expect(run(masked).Findings).To(BeEmpty())
	checked := run(func(s *explore.Scenario) { masked(s); s.Check = needs(secret("cert")) })
	g.Expect(checked.Findings).To(ConsistOf(HaveField("Differences", ConsistOf(containAll("Check failed", "not found")))))

	g.Expect(run(func(s *explore.Scenario) { s.MaxTrials = 2 })).To(And(HaveField("Trials", 2), HaveField("NotTried", whole.Trials-2)))
	shard := func(i int) int {
		return run(func(s *explore.Scenario) { s.Shard = explore.Shard{Index: i, Count: 2} }).Trials
	}
	parts := []int{shard(0), shard(1)}
	g.Expect(parts).To(HaveEach(BeNumerically(">", 0)))
	g.Expect(parts[0] + parts[1]).To(Equal(whole.Trials))
	g.Expect(run(func(s *explore.Scenario) { s.Replay = "crash after create secrets default/none" }).NotTriggered).To(Equal(1))
}

func TestExploreEndsCleanlyAtADeadline(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	ctx, expire := context.WithCancelCause(ctx)
	defer expire(nil)
	scenario, runs := keyPair(true), 0
	scenario.Check = func(context.Context, client.Client) error {
		if runs++; runs == 6 { // three undisturbed runs, and the third trial
			expire(context.DeadlineExceeded)
		}
		return nil
	}
	report, err := explore.Run(ctx, c, scenario)
	g.Expect(err).To(failWith("the time was over", "MaxTrials"))
	g.Expect(report).To(And(HaveField("Trials", 2), HaveField("NotTried", BeNumerically(">", 0)), HaveField("Findings", BeEmpty())))
	g.Expect(get(c.Client(), configMap("app"))()).To(beNotFound())
}

func TestExploreRefusesWhatItCannotJudge(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	with := func(steps ...explore.Step) error {
		scenario := keyPair(true)
		scenario.Steps = steps
		return second(explore.Run(ctx, c, scenario))
	}
	runs := 0
	g.Expect(with(func(ctx context.Context, cl client.Client) error {
		runs++
		return cl.Create(ctx, account(fmt.Sprint("run-", runs)))
	})).To(failWith("undisturbed runs disagree", "serviceaccounts default/run-2 is extra"))
	g.Expect(with(deleteApp)).To(failWith("fails undisturbed", "step 1", "not found"))
	g.Expect(with()).To(failWith("at least one step"))
	g.Expect(second(explore.Run(ctx, framework.Attach(t, c.RESTConfig(), cluster.Config{}), keyPair(true)))).To(MatchError(cluster.ErrAttached))
}

func TestExploreMasksWhatDiffersByChance(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	report := must(explore.Run(ctx, c, explore.Scenario{Steps: []explore.Step{createApp("1")}, Operator: operating(true, func(w *world) {
		password := noted(secret("password"), "made", time.Now().Format(time.RFC3339))
		if password.StringData = map[string]string{"value": string(uuid.NewUUID())}; w.has(configMap("app")) {
			w.ensure(password)
		}
	}, someSecret)}))
	g.Expect(report).To(And(HaveField("Findings", BeEmpty()), HaveField("Unconfirmed", BeEmpty()), HaveField("Trials", BeNumerically(">", 3))))
}

func TestExploreKeepsAPanicToItsFinding(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	report := must(explore.Run(ctx, c, explore.Scenario{Steps: []explore.Step{createApp("1")}, Operator: operating(true, func(w *world) {
		if w.has(configMap("app")) {
			if w.ensure(secret("key")); apierrors.IsInternalError(w.err) {
				panic("cannot happen")
			}
		}
	}, someSecret)}))
	g.Expect(report.Findings).To(ConsistOf(And(HaveField("Plan", "fail create secrets default/key"), HaveField("Differences", ContainElement(containAll("panicked", "cannot happen"))))))
}

func TestExploreCanFastForward(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	// The operator keeps the expiry time in its memory alone.
	forgetful := func(ctx context.Context, mgr manager.Manager) error {
		return controlling(nil, func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
			err := cl.Create(ctx, secret(name))
			if err == nil {
				testhook.Clock(ctx).AfterFunc(time.Hour, func() { _ = cl.Delete(context.Background(), secret(name)) })
			}
			return reconcile.Result{}, client.IgnoreAlreadyExists(err)
		})(ctx, mgr)
	}
	report := must(explore.Run(ctx, c, explore.Scenario{
		Operator: operator.Config{Setup: forgetful}, Steps: []explore.Step{createApp("1"), explore.FastForward(2 * time.Hour)}, Replay: "crash after create secrets default/app",
	}))
	g.Expect(report.Findings).To(ConsistOf(HaveField("Differences", ConsistOf("secrets default/app is extra"))))
}

func TestExploreOnAPoolWithPermissionsAndWebhooks(t *testing.T) {
	takeTurn(t)
	g, ctx, pool := NewWithT(t), t.Context(), newPool(2, widgetConfig)
	t.Cleanup(func() { g.Expect(pool.Stop(context.Background())).To(Succeed()) })
	c, spare := framework.Take(t, pool), must(pool.Take(ctx))
	g.Expect(pool.Release(ctx, spare)).To(Succeed())
	framework.Create(t, c, account("earlier"))

	var used sync.Map
	scenario := keyPair(false)
	roles := dirWith(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: pairs},
  rules: [{apiGroups: [""], resources: [configmaps, secrets], verbs: [list, watch, create]}]}`)
	scenario.Operator.Setup, scenario.Pool = all(scenario.Operator.Setup, widgetWebhooks(nil)), pool
	scenario.RESTConfigFor = func(ctx context.Context, c *cluster.Cluster) (*rest.Config, error) {
		return operator.Bind(ctx, c, operator.RBAC{Paths: []string{roles}})
	}
	scenario.Steps = append(scenario.Steps, needs(account("earlier")), func(ctx context.Context, cl client.Client) error {
		used.Store(explore.Cluster(ctx), nil)
		return cl.Create(ctx, &v2.Widget{ObjectMeta: named("default", "door")})
	})
	g.Expect(plansOf(must(explore.Run(ctx, c, scenario)).Findings)).To(ConsistOf(keyPairPlan))
	g.Expect(maps.Collect(used.Range)).To(HaveLen(2))
}

func TestExploreAnOperatorBinary(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	report := must(explore.Run(ctx, c, explore.Scenario{
		Command: operator.Command{Path: must(os.Executable()), Env: []string{roleVariable + "=key-pair"}, NoProbe: true}, Steps: keyPair(false).Steps, MaxTrials: 2,
	}))
	g.Expect(plansOf(report.Findings)).To(ConsistOf(keyPairPlan))
}

func runKeyPairBinary() {
	mgr := must(manager.New(config.GetConfigOrDie(), manager.Options{Metrics: metricsserver.Options{BindAddress: "0"}}))
	panic(errors.Join(keyPair(false).Operator.Setup(context.Background(), mgr), mgr.Start(context.Background())))
}

// The operator waits for its StatefulSet, and the garbage collector removes what it owns.
func TestExploreWithNodes(t *testing.T) {
	g, ctx, c := borrow(t, nodePool)
	report := must(explore.Run(ctx, c, explore.Scenario{
		Steps: []explore.Step{createApp("2")}, Check: needs(newPod("db-1", "")),
		Operator: operating(false, func(w *world) {
			app := configMap("app")
			if !w.has(app) {
				return
			}
			set := newStatefulSet("db", sizeOf(app))
			w.do(func() error { return controllerutil.SetControllerReference(app, set, w.client.Scheme()) })
			if w.ensure(set); set.Status.ReadyReplicas == sizeOf(app) {
				makeKeyPair(w)
			}
		}, someSecret, someSet),
	}))
	g.Expect(plansOf(report.Findings)).To(ConsistOf(keyPairPlan), "%s", report.Findings)
}
