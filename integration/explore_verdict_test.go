package integration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/explore"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
	"github.com/steadyenv/steadyenv/testhook"
)

// onApp is a scenario that begins by creating the app, and whose operator acts while that exists.
func onApp(act func(w *world, app *corev1.ConfigMap), kinds ...client.Object) explore.Scenario {
	return explore.Scenario{Steps: []explore.Step{createApp("1")}, Operator: operating(false, func(w *world) {
		if app := configMap("app"); w.has(app) {
			act(w, app)
		}
	}, kinds...)}
}

func then(s explore.Scenario, steps ...explore.Step) explore.Scenario {
	s.Steps = append(s.Steps, steps...)
	return s
}

// countingRuns returns a step that changes nothing, and the number of the run.
func countingRuns() (explore.Step, *atomic.Int64) {
	runs := &atomic.Int64{}
	return func(context.Context, client.Client) error {
		runs.Add(1)
		return nil
	}, runs
}

// tossing gives the operator a coin that falls once in each run, in a fixed order.
func tossing(tosses string, act func(w *world, coin string)) explore.Scenario {
	count, runs := countingRuns()
	s := onApp(func(w *world, _ *corev1.ConfigMap) { act(w, string(tosses[int(runs.Load()-1)%len(tosses)])) })
	s.Steps = []explore.Step{count, createApp("1")}
	return s
}

// awaitsCached is an operator's habit of giving its cache some time to show a new object. It reports whether that has come.
func (w *world) awaitsCached(obj client.Object, limit time.Duration) bool {
	return wait.PollUntilContextTimeout(w.ctx, 5*time.Millisecond, limit, true, func(context.Context) (bool, error) { return w.has(obj), nil }) == nil
}

func TestExploreHasNoBlindSpot(t *testing.T) {
	t.Parallel()
	for name, bug := range map[string]struct {
		scenario    explore.Scenario
		plan, shows string
	}{
		"the removal of the last finalizer": {then(onApp(func(w *world, app *corev1.ConfigMap) {
			if app.DeletionTimestamp != nil {
				app.Finalizers = nil
				_ = w.client.Update(w.ctx, app)
			} else if controllerutil.AddFinalizer(app, "example.com/cleanup") {
				w.update(app)
			}
		}), deleteApp), "fail update configmaps default/app #1 in step 2", "configmaps default/app is extra"},

		"a conflict on a delete's precondition": {explore.Scenario{
			Steps: []explore.Step{func(ctx context.Context, cl client.Client) error { return cl.Create(ctx, secret("old")) }, createApp("1")},
			Operator: onApp(func(w *world, _ *corev1.ConfigMap) {
				if old := secret("old"); w.uncached().has(old) {
					_ = w.client.Delete(w.ctx, old, client.Preconditions{ResourceVersion: &old.ResourceVersion})
				}
			}).Operator,
		}, "conflict on delete secrets default/old", "secrets default/old is extra"},

		"a stale observedGeneration": {onApp(func(w *world, _ *corev1.ConfigMap) {
			budget := &policyv1.PodDisruptionBudget{ObjectMeta: named("default", "a")}
			if w.client.Create(w.ctx, budget) == nil {
				budget.Status.ObservedGeneration = budget.Generation
				w.err = w.client.Status().Update(w.ctx, budget)
			}
		}), "crash after create poddisruptionbudgets.policy default/a", `status.observedGeneration = (none), and undisturbed "(current)"`},

		"copies of a random value": {onApp(func(w *world, _ *corev1.ConfigMap) {
			server, user, password := secret("server"), secret("user"), rand.String(24)
			server.StringData, user.StringData = map[string]string{"password": password}, map[string]string{"url": "db://me:" + password + "@db"}
			w.create(server)
			w.create(user)
		}), "crash after create secrets default/server", "secrets default/user data.url does not match secrets default/server data.password"},

		"a lag through two steps": {then(onApp(func(w *world, app *corev1.ConfigMap) {
			switch child := secret("child"); {
			case app.Annotations["phase"] == "paused":
			case sizeOf(app) > 0:
				w.ensure(child)
			case w.has(child):
				w.deleteByName(child)
			default:
				w.note(app, "phase", "paused")
			}
		}, someSecret), resizeApp("0")), "lag secrets in steps 1-2", "secrets default/child is extra"},

		"a refusal that lasts": {onApp(func(w *world, _ *corev1.ConfigMap) {
			for range 3 {
				if client.IgnoreAlreadyExists(w.client.Create(w.ctx, secret("key"))) == nil {
					return
				}
			}
		}), "keep failing create secrets default/key", "secrets default/key is missing"},

		"a mark that a lag keeps from a new child": {onApp(func(w *world, _ *corev1.ConfigMap) {
			if child := secret("child"); w.client.Create(w.ctx, child) == nil && w.awaitsCached(child, 3*time.Second) {
				w.note(child, "new-since", time.Now().Format(time.RFC3339))
			}
		}, someSecret), "lag secrets in step 1", "metadata.annotations.new-since = (none)"},

		"a slow loop that lasts as long as a lag": {onApp(func(w *world, _ *corev1.ConfigMap) {
			if child := secret("child"); !w.has(child) {
				w.create(child)
				if !w.awaitsCached(child, time.Second) {
					w.create(newPod("db", ""))
					w.deleteByName(newPod("db", ""))
				}
			}
		}, someSecret, somePod), "lag secrets in step 1", "pods default/db had "},

		"a series of leaks, as one difference": {onApp(func(w *world, _ *corev1.ConfigMap) {
			if w.create(secret("key")); apierrors.IsInternalError(w.err) {
				for i := range 2 + rand.Intn(5) {
					_ = w.client.Create(w.ctx, secret(fmt.Sprint("spare-", i)))
				}
			}
		}), "fail create secrets default/key", "secrets default/spare-0 is extra, and likewise for others named spare-N"},

		"a steady bug beside noise": {tossing("aaababab", func(w *world, coin string) {
			if w.client.Create(w.ctx, noted(secret("key"), "zone", coin)) == nil {
				w.create(secret("cert"))
			}
		}), keyPairPlan, "secrets default/cert is missing"},
	} {
		t.Run(name, func(t *testing.T) {
			g, ctx, c := borrow(t, plainPool)
			s := bug.scenario
			s.Replay = bug.plan
			g.Expect(must(explore.Run(ctx, c, s)).Findings).To(ConsistOf(HaveField("Differences", ConsistOf(ContainSubstring(bug.shows)))))

			s.Replay, s.MaxTrials = "", 1
			report := must(explore.Run(ctx, c, s))
			g.Expect(slices.Contains(report.Untried, bug.plan) || report.Tried[bug.plan] > 0).To(BeTrue(), "a search has the plan: %q", report.Untried)
		})
	}
}

// requeueing is an operator whose reconcile of the app may ask to be called again.
func requeueing(fn func(context.Context, client.Client) (after time.Duration, err error)) explore.Scenario {
	return explore.Scenario{Steps: []explore.Step{createApp("1")}, Operator: operator.Config{
		Setup: controlling(nil, func(ctx context.Context, cl client.Client, name string) (result reconcile.Result, err error) {
			if name == "app" {
				result.RequeueAfter, err = fn(ctx, cl)
			}
			return result, err
		}),
	}}
}

func TestExploreAcquitsCommonHabits(t *testing.T) {
	t.Parallel()
	began := time.Now().Unix()
	for name, habit := range map[string]struct {
		scenario explore.Scenario
		plan     string
	}{
		"a drawn name": {onApp(func(w *world, app *corev1.ConfigMap) {
			if app.Annotations["child"] == "" {
				w.note(app, "child", "app-"+rand.String(5))
			}
			w.create(secret(app.Annotations["child"]))
		}), "crash after create secrets default/app-*"},

		"a choice between two": {tossing("aaabbbabab", func(w *world, coin string) { w.create(noted(secret("key"), "zone", coin)) }), keyPairPlan},

		"a time in Unix seconds": {tossing("0001", func(w *world, second string) {
			w.create(noted(secret("key"), "issued", strconv.FormatInt(began+int64(must(strconv.Atoi(second))), 10)))
		}), keyPairPlan},

		"the child of a deleted owner": {then(onApp(func(w *world, app *corev1.ConfigMap) {
			child := secret("child")
			w.do(func() error { return controllerutil.SetControllerReference(app, child, w.client.Scheme()) })
			w.ensure(child)
			w.note(child, "size", app.Data["size"])
		}, someSecret), resizeApp("2"), deleteApp), "miss steps 2-3"},

		"a long chain of requeues": {requeueing(func(ctx context.Context, cl client.Client) (time.Duration, error) {
			for i := range 14 {
				if err := cl.Create(ctx, secret(fmt.Sprint("member-", i))); !apierrors.IsAlreadyExists(err) {
					return time.Minute, err
				}
			}
			return 0, nil
		}), "crash after create secrets default/member-0"},
	} {
		t.Run(name, func(t *testing.T) {
			g, ctx, c := borrow(t, plainPool)
			habit.scenario.Replay = habit.plan
			g.Expect(explore.Run(ctx, c, habit.scenario)).To(And(
				HaveField("Findings", BeEmpty()), HaveField("Notes", BeEmpty()), HaveField("Unconfirmed", BeEmpty()), HaveField("Trials", 1), HaveField("NotTriggered", 0)))
		})
	}
}

func TestExploreAwaitsAShortWaitOnTheRealClock(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	const pause = 300 * time.Millisecond
	var since atomic.Pointer[time.Time]
	s := requeueing(func(ctx context.Context, cl client.Client) (time.Duration, error) {
		if now := time.Now(); cl.Create(ctx, secret("key")) == nil {
			since.Store(&now)
		}
		if since.Load() == nil || time.Since(*since.Load()) < pause {
			return pause, nil
		}
		return 0, client.IgnoreAlreadyExists(cl.Create(ctx, secret("cert")))
	})
	s.Check, s.Replay = needs(secret("cert")), "fail create secrets default/cert"
	g.Expect(explore.Run(ctx, c, s)).To(And(HaveField("Findings", BeEmpty()), HaveField("NotTriggered", 0)))
}

func TestExploreNeverPassesForHavingShownNothing(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	g.Expect(second(explore.Run(ctx, c, onApp(func(*world, *corev1.ConfigMap) {})))).To(failWith("nothing to disturb"))

	s := keyPair(true)
	s.MaxTrials, s.Accept = 1, []string{keyPairPlan}
	g.Expect(second(explore.Run(ctx, c, s))).To(failWith(keyPairPlan, "matches no finding"))

	s.Accept, s.Replay = nil, "lag sekrets in step 1"
	test := newFakeT(t, "replays")
	test.run(func() { framework.Explore(test, c, s) })
	g.Expect(test.end()).To(ConsistOf(ContainSubstring("never triggered")))

	s.Pool = cluster.NewPool(0, nil)
	g.Expect(second(explore.Run(ctx, c, s))).To(failWith("no cluster to lend"))

	s = onApp(func(w *world, _ *corev1.ConfigMap) { w.create(secret("key")) })
	startOperator(t, c, s.Operator)
	g.Expect(second(explore.Run(ctx, c, s))).To(failWith("second copy"))
}

func TestExploreDisturbsAnAdoptedClient(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	s := onApp(func(w *world, _ *corev1.ConfigMap) {
		_ = must(client.New(testhook.Adopt(w.ctx, c.RESTConfig()), client.Options{Mapper: w.client.RESTMapper()})).Create(w.ctx, secret("key"))
	})
	s.Replay = "fail create secrets default/key"
	g.Expect(must(explore.Run(ctx, c, s)).Findings).To(HaveLen(1))
}

func TestExploreAcceptsOneDifferenceAndNoOther(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	s := onApp(func(w *world, _ *corev1.ConfigMap) {
		for _, name := range []string{"first", "second"} {
			if err := w.client.Create(w.ctx, secret(name)); apierrors.IsInternalError(err) {
				panic("no " + name)
			} else if w.err = client.IgnoreAlreadyExists(err); w.err != nil {
				return
			}
		}
	})
	s.Replay = "fail create secrets default/first"
	known := must(explore.Run(ctx, c, s)).Findings[0]
	s.Replay, s.Accept, s.MaxTrials = "", known.Accept, 7
	g.Expect(explore.Run(ctx, c, s)).To(And(
		HaveField("Accepted", ConsistOf(HaveField("Differences", ConsistOf(ContainSubstring("no first"))))),
		HaveField("Findings", ConsistOf(And(HaveField("Grade", "a panic"), HaveField("Differences", ConsistOf(ContainSubstring("no second"))))))))
}

func TestExploreGradesAndTells(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	// After an error it makes an account, and deletes that again.
	s := onApp(func(w *world, _ *corev1.ConfigMap) {
		if w.create(secret("key")); apierrors.IsInternalError(w.err) {
			_ = errors.Join(w.client.Create(w.ctx, account("helper")), w.client.Delete(w.ctx, account("helper")))
		}
	})
	s.Replay = "fail create secrets default/key"
	g.Expect(explore.Run(ctx, c, s)).To(And(HaveField("Findings", BeEmpty()), HaveField("Notes", ConsistOf(HaveField("Grade", "healed")))))

	s.Always = func(ctx context.Context, r client.Reader) error {
		if r.Get(ctx, key("default", "helper"), &corev1.ServiceAccount{}) == nil {
			return errors.New("there is a helper")
		}
		return nil
	}
	g.Expect(must(explore.Run(ctx, c, s)).Findings).To(ConsistOf(HaveField("Differences", ConsistOf(containAll("Always failed", "there is a helper")))))

	s = keyPair(false)
	s.Steps, s.Replay = []explore.Step{explore.Named("install", createApp("1")), resizeApp("2")}, keyPairPlan
	finding := must(explore.Run(ctx, c, s)).Findings[0]
	g.Expect(finding.Writes).NotTo(ContainElement(ContainSubstring("fault.")), "the pin names the fault")
	g.Expect(finding.String()).To(containAll("step 1, install", "step 2, resizeApp", "the operator crashed", "STEADYENV_REPLAY=", `Name: "cert"}`, "fault.Crash{"))
	g.Expect(finding.Missing).To(ConsistOf(containAll("step 1 (install)", "created Secret default/cert", "lookalike_world_test.go:")))
	g.Expect(finding.Timeline).To(BeARegularFile())
}
