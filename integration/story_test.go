package integration

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/report/story"
	"github.com/steadyenv/steadyenv/operator"
	"github.com/steadyenv/steadyenv/testhook"
)

// shop has a Deployment stand in for a custom resource, since it has a status and the plain pool has no controllers.
func shop(namespace string) *appsv1.Deployment {
	labels := map[string]string{"app": "shop"}
	return &appsv1.Deployment{ObjectMeta: named(namespace, "shop"), Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "a", Image: "a"}}}},
	}}
}

// shopkeeper makes a ConfigMap for each shop, and reports the shop as ready once that has data. It has the named bug.
func shopkeeper(bug string) setup {
	return func(_ context.Context, mgr manager.Manager) error {
		b, cl := builder.ControllerManagedBy(mgr).Named("shop").For(&appsv1.Deployment{}), mgr.GetClient()
		if bug != "missing watch" {
			b.Owns(&corev1.ConfigMap{})
		}
		if bug == "predicate" {
			b.WithEventFilter(predicate.GenerationChangedPredicate{})
		}
		return b.Complete(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			var parent appsv1.Deployment
			if err := cl.Get(ctx, req.NamespacedName, &parent); err != nil {
				return reconcile.Result{}, client.IgnoreNotFound(err)
			}
			child := &corev1.ConfigMap{ObjectMeta: named(req.Namespace, req.Name)}
			if cl.Get(ctx, req.NamespacedName, child) != nil {
				own := controllerutil.SetControllerReference
				if bug == "wrong owner" {
					own = controllerutil.SetOwnerReference
				}
				return reconcile.Result{}, errors.Join(own(&parent, child, cl.Scheme()), client.IgnoreAlreadyExists(cl.Create(ctx, child)))
			}
			if len(child.Data) == 0 {
				return reconcile.Result{}, nil
			}
			return openShop(ctx, cl, &parent, bug)
		}))
	}
}

func openShop(ctx context.Context, cl client.Client, parent *appsv1.Deployment, bug string) (reconcile.Result, error) {
	switch bug {
	case "timer":
		return reconcile.Result{RequeueAfter: time.Hour}, nil
	case "forgotten requeue":
		logf.FromContext(ctx).Info("too early to open")
		return reconcile.Result{}, nil
	case "error":
		return reconcile.Result{}, errors.New("the hinge is stuck")
	case "panic":
		parent.Labels["open"] = "yes"
	case "pruned field":
		return reconcile.Result{}, cl.Status().Patch(ctx, parent, client.RawPatch(types.MergePatchType, []byte(`{"status":{"readyShops":1}}`)))
	case "wrong field":
		parent.Status.Replicas, parent.Status.UpdatedReplicas = 1, 1
		return reconcile.Result{}, cl.Status().Update(ctx, parent)
	}
	parent.Status.Replicas, parent.Status.ReadyReplicas = 1, 1
	if bug == "status through Update" {
		return reconcile.Result{}, cl.Update(ctx, parent)
	}
	return reconcile.Result{}, cl.Status().Update(ctx, parent)
}

// stockShop is the test of a shopkeeper.
func stockShop(test framework.TB, c *cluster.Cluster, namespace string) {
	ctx, parent := context.Background(), shop(namespace)
	framework.Create(test, c, parent)
	framework.Settle(test, c)
	err := c.Client().Patch(ctx, &corev1.ConfigMap{ObjectMeta: parent.ObjectMeta}, client.RawPatch(types.MergePatchType, []byte(`{"data":{"stock":"full"}}`)))
	framework.Settle(test, c)
	if err := errors.Join(err, c.Client().Get(ctx, client.ObjectKeyFromObject(parent), parent)); err != nil || parent.Status.ReadyReplicas != 1 {
		test.Errorf("the shop is not ready; error: %v", err)
	}
}

// storyOf ends a failed test, and returns the lines of its diagnostics below their heading.
func storyOf(g *WithT, test *fakeT) []string {
	g.Expect(test.end()).NotTo(BeEmpty())
	var found []string
	g.Expect(test.log.all()).To(ContainElement(HavePrefix("steadyenv diagnostics:"), &found))
	g.Expect(found).To(HaveLen(1))
	lines := strings.Split(found[0], "\n")
	g.Expect(len(lines)).To(BeNumerically("<=", story.MaxLines))
	return lines[1:]
}

// openWith matches the lines of a story by its cause, and by the evidence below that.
func openWith(cause, evidence string) OmegaMatcher {
	return WithTransform(func(lines []string) []string { return lines[:2] },
		HaveExactElements(MatchRegexp(`^  likeliest cause: .*`+cause), MatchRegexp(evidence)))
}

func TestStoryNamesTheBug(t *testing.T) {
	t.Parallel()
	const cause = `^  likeliest cause: .*`
	for bug, want := range map[string]string{
		"missing watch":         cause + `does not watch configmaps\n.* patched ConfigMap default/shop \(data.stock: \(none\) -> "full"\) at story_test.go:\d+ after the last`,
		"predicate":             cause + `a predicate of controller shop dropped the event`,
		"wrong owner":           cause + `found no key for ConfigMap default/shop\n.* it is owned by Deployment shop of apps/v1 \(not as its controller\)`,
		"status through Update": cause + `dropped status.readyReplicas, because only Status.*\n.* sent status.readyReplicas = 1, .* at story_test.go:\d+`,
		"pruned field":          cause + `dropped status.readyShops, .* has no such field`,
		"error":                 cause + `controller shop for default/shop failed \d+ times`,
		"panic":                 cause + `controller shop for default/shop panicked \d+ times at story_test.go:\d+`,
		"wrong field":           `^  no cause was found; the test last read Deployment default/shop.*\n.*\n.* updated the status of Deployment default/shop \(.*status.updatedReplicas: \(none\) -> 1\) at story_test.go:\d+`,
		"timer":                 `why nothing more happens:\n.* a timer that is due in 1h0m0s`,
		"forgotten requeue":     `why nothing more happens:\n.* asked for no requeue.*: too early to open\n`,
	} {
		t.Run(bug, func(t *testing.T) {
			g, _, c := borrow(t, plainPool)
			test := newFakeT(t, "shop")
			startOperator(test, c, operator.Config{Setup: shopkeeper(bug)})
			lines := storyOf(g, test.run(func() { stockShop(test, c, "default") }))
			g.Expect(strings.Join(lines, "\n")).To(And(MatchRegexp(want), MatchRegexp(`objects:\n +Deployment default/shop.*\n +ConfigMap shop`)))

			// All else makes way. An error is in the operator's log once, and in Settle's error.
			output := test.log.text() + "\n" + test.errors.text()
			if bug == "forgotten requeue" {
				g.Expect(output).To(MatchRegexp(`too early to open \(story_test.go:\d+\)`))
			}
			g.Expect(output).NotTo(MatchRegexp(`Starting|Stopping|Shutting|controller-runtime@`))
			g.Expect(strings.Count(output, "the hinge is stuck")).To(BeNumerically("<=", 2), output)
			g.Expect(strings.Count(output, "nil map")).To(BeNumerically("<=", 2), output)
			g.Expect(strings.Count(output, "\n")).To(BeNumerically("<", story.MaxLines), output)
		})
	}
}

func TestStoryNamesAMissingVerb(t *testing.T) {
	g, _, c := borrow(t, plainPool)
	test, role := newFakeT(t, "verb"), writeFile(t.TempDir(), "role.yaml", `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: shopkeeper}
rules:
- {apiGroups: ["", apps], resources: [configmaps, deployments], verbs: ["*"]}
`)
	startOperator(test, c, operator.Config{Setup: shopkeeper(""), RESTConfig: framework.Bind(t, c, operator.RBAC{Paths: []string{role}})})
	g.Expect(storyOf(g, test.run(func() { stockShop(test, c, "default") }))).To(
		openWith(`RBAC does not let the operator update deployments.apps/status`, `shop tried to update the status of Deployment default/shop at story_test.go`))
}

func TestStoryNamesAStaleRead(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	test, proxy := newFakeT(t, "stale"), framework.Proxy(t, c.RESTConfig())
	startOperator(test, c, operator.Config{RESTConfig: proxy.RESTConfig(), Setup: controlling(
		func(b *builder.Builder) { b.For(&corev1.ConfigMap{}).Owns(&corev1.Secret{}) },
		func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
			var made corev1.SecretList
			if err := cl.List(ctx, &made, client.InNamespace("default")); err != nil || len(made.Items) > 0 {
				return reconcile.Result{}, err
			}
			return reconcile.Result{}, cl.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: name + "-"}})
		})})
	framework.Inject(t, proxy, fault.HoldEvents{Match: fault.Match{Resource: "secrets"}})
	secrets := func() ([]corev1.Secret, error) {
		var made corev1.SecretList
		err := c.Client().List(ctx, &made, client.InNamespace("default"))
		return made.Items, err
	}
	g.Expect(c.Client().Create(ctx, configMap("a"))).To(Succeed())
	g.Eventually(secrets).Should(HaveLen(1))
	g.Expect(c.Client().Patch(ctx, configMap("a"), client.RawPatch(types.MergePatchType, []byte(`{"data":{"more":"yes"}}`)))).To(Succeed())
	g.Eventually(secrets).Should(HaveLen(2))
	test.Errorf("there are two")
	g.Expect(storyOf(g, test)).To(openWith(`maps for default/a read an outdated version of secrets`, `created Secret default/a-.*; so it created Secret`))
}

func TestStoryNamesAFailedListInAMapFunction(t *testing.T) {
	g, _, c := borrow(t, plainPool)
	test := newFakeT(t, "index")
	startOperator(test, c, operator.Config{Setup: func(_ context.Context, mgr manager.Manager) error {
		users := func(ctx context.Context, s client.Object) []reconcile.Request {
			_ = mgr.GetClient().List(ctx, &corev1.SecretList{}, client.MatchingFields{"mistyped": s.GetName()})
			return nil
		}
		return builder.ControllerManagedBy(mgr).Named("users").Watches(&corev1.Secret{}, handler.EnqueueRequestsFromMapFunc(users)).
			Complete(reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) { return reconcile.Result{}, nil }))
	}})
	framework.Create(test, c, secret("a"))
	framework.Settle(test, c)
	test.Errorf("nothing has taken up the Secret")
	g.Expect(storyOf(g, test)).To(openWith(`could not list secrets: .*mistyped`, `the test created Secret default/a`))
}

func TestStoryNamesAPodThatCannotBeScheduled(t *testing.T) {
	g, _, c := borrow(t, nodePool)
	test, picky := newFakeT(t, "picky"), shop("default")
	picky.Spec.Template.Spec.NodeSelector = map[string]string{"gpu": "yes"}
	framework.Create(test, c, picky)
	framework.Settle(test, c)
	test.Errorf("it does not run")
	g.Expect(strings.Join(storyOf(g, test), "\n")).To(And(
		MatchRegexp(`^  likeliest cause: Pod default/shop-\S+ cannot be scheduled\n.*0/3 nodes`),
		MatchRegexp(`Deployment default/shop: .*Available=False.*\n {6}ReplicaSet shop-.*\n {8}Pod shop-.*phase=Pending`)))
}

func TestStoryNamesAWriteAfterSettle(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	test, outside := newFakeT(t, "late"), make(chan struct{})
	startOperator(test, c, operator.Config{Setup: func(_ context.Context, mgr manager.Manager) error {
		return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
			<-outside
			return mgr.GetClient().Create(ctx, secret("late"))
		}))
	}})
	framework.Create(test, c, configMap("a"))
	framework.Settle(test, c)
	test.Errorf("no Secret: %v", c.Client().Get(ctx, key("default", "late"), &corev1.Secret{}))
	close(outside)
	g.Eventually(get(c.Client(), secret("late"))).Should(Succeed())
	g.Expect(storyOf(g, test)).To(openWith(`after Settle had returned`, `created Secret default/late at story_test.go:\d+, .* testhook.Busy`))
}

func TestStoryNamesAnUpdateWithAnOutdatedVersion(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	test, door := newFakeT(t, "outdated"), configMap("door")
	startOperator(test, c, operator.Config{Setup: controlling(nil, func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
		return reconcile.Result{}, client.IgnoreNotFound(cl.Patch(ctx, configMap(name), client.RawPatch(types.MergePatchType, []byte(`{"data":{"seen":"yes"}}`))))
	})})
	framework.Create(test, c, door)
	framework.Settle(test, c)
	test.Errorf("%v", c.Client().Update(ctx, door))
	g.Expect(storyOf(g, test)).To(openWith(`the test wrote an outdated version of ConfigMap default/door at story_test.go`, `maps for default/door patched .*data.seen`))
}

func TestStoryNamesATestThatDidNotWait(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	test, entered, gate := newFakeT(t, "hasty"), make(chan struct{}), make(chan struct{})
	enter := sync.OnceFunc(func() { close(entered) })
	startOperator(test, c, operator.Config{Setup: controlling(nil, func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
		enter()
		<-gate
		return ensure(ctx, cl, secret(name))
	})})
	framework.Create(test, c, configMap("door"))
	<-entered
	g.Expect(get(c.Client(), configMap("door"))()).To(Succeed())
	g.Expect(c.Client().Patch(ctx, configMap("door"), client.RawPatch(types.MergePatchType, []byte(`{"data":{"shut":"yes"}}`)))).To(Succeed())
	close(gate)
	framework.Settle(test, c)
	test.Errorf("there is a Secret for a shut door")
	g.Expect(storyOf(g, test)).To(openWith(`while controller maps for default/door was still at work`, `the test patched ConfigMap default/door .* created Secret`))
}

func TestStoryCoversOnlyItsOwnTest(t *testing.T) {
	g, _, c := borrow(t, plainPool)
	suite := newFakeT(t, "suite")
	startOperator(suite, c, operator.Config{Setup: shopkeeper("missing watch")})
	mine, theirs := newFakeT(t, "suite/mine"), newFakeT(t, "suite/theirs")
	for _, test := range []*fakeT{mine, theirs} {
		test.run(func() { stockShop(test, c, framework.Namespace(test, c)) })
	}
	g.Expect(strings.Join(storyOf(g, mine), "\n")).To(And(ContainSubstring("suite-mine"), Not(ContainSubstring("suite-theirs"))))
	g.Expect(strings.Join(storyOf(g, theirs), "\n")).To(And(ContainSubstring("suite-theirs"), Not(ContainSubstring("suite-mine"))))

	suite.Errorf("as a subtest has failed")
	suite.end()
	g.Expect(suite.log.text()).NotTo(ContainSubstring("diagnostics"), "a parent does not repeat its subtests")
}

func TestStoryOfATestThatOnlySettles(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	test := newFakeT(t, "bare")
	test.run(func() {
		g.Expect(c.Client().Create(ctx, configMap("door"))).To(Succeed())
		framework.Settle(test, c)
		test.Errorf("on purpose")
	})
	g.Expect(storyOf(g, test)[0]).To(MatchRegexp(`the test created ConfigMap default/door at story_test.go:\d+`))
}

func TestWriteToAnotherClusterIsToldWithItsClusterAndReconcile(t *testing.T) {
	g, _, home := borrow(t, plainPool)
	test := newFakeT(t, "postcard")
	island := start(test, cluster.Config{Name: "island"})
	startOperator(test, home, operator.Config{Setup: controlling(nil, func(ctx context.Context, _ client.Client, name string) (reconcile.Result, error) {
		return ensure(ctx, must(client.New(testhook.Adopt(ctx, island.RESTConfig()), client.Options{})), secret(name))
	})})
	framework.Always(test, island, atMostOneSecret)
	framework.Create(test, home, configMap("a"))
	framework.Settle(test, home, island)
	framework.Create(test, home, configMap("b"))
	framework.Settle(test, home, island)
	g.Expect(storyOf(g, test)).To(ContainElement(ContainSubstring(`created Secret b in cluster "island"`)))
	g.Expect(test.errors.all()).To(ConsistOf(ContainSubstring("when controller maps for default/b created Secret default/b")))

	later := newFakeT(t, "at home")
	framework.Always(later, home, atMostOneSecret)
	framework.Create(later, home, secret("a"), secret("b"))
	g.Expect(later.end()).To(ConsistOf(MatchRegexp(`created Secret default/b at story_test.go:\d+: there are 2$`)), "it is told as if no test had come before")
}

func TestTimelineOfAPassingTest(t *testing.T) {
	t.Setenv("STEADYENV_TIMELINE", "1")
	g, test := NewWithT(t), newFakeT(t, "passing")
	c := framework.Take(test, plainPool)
	startOperator(test, c, operator.Config{Setup: shopkeeper("")})
	stockShop(test, c, "default")
	g.Expect(test.end()).To(BeEmpty())
	var line string
	g.Expect(test.log.all()).To(And(ContainElement(HavePrefix("steadyenv timeline: "), &line), Not(ContainElement(ContainSubstring("starting")))))
	page := strings.TrimPrefix(line, "steadyenv timeline: ")
	g.Expect(os.ReadFile(page)).To(containAll("reconcile default/shop", "status.readyReplicas"))
	g.Expect(os.ReadFile(filepath.Join(filepath.Dir(page), "history.jsonl"))).To(ContainSubstring(`"Controller":"controller shop"`))
}

// withCallers returns a logger that begins each line with the file that has logged it.
func withCallers(out *transcript) logr.Logger {
	return funcr.New(func(_, line string) { out.add(line) }, funcr.Options{LogCaller: funcr.All})
}

// logUnderAGlobalLogger runs in a process of its own, since that logger can be set only once.
func logUnderAGlobalLogger(t *testing.T) {
	g, global, given := NewWithT(t), &transcript{}, &transcript{}
	logf.SetLogger(withCallers(global))
	c := framework.Start(t, cluster.Config{})
	for out, logger := range map[*transcript]logr.Logger{global: {}, given: withCallers(given)} {
		framework.StartOperator(t, c, operator.Config{Options: func(o *manager.Options) { o.Logger = logger }, Setup: func(_ context.Context, mgr manager.Manager) error {
			mgr.GetLogger().WithValues("a", 1).Info("hello")
			return nil
		}})
		g.Expect(regexp.MustCompile(`.*hello.*`).FindAllString(out.text(), -1)).To(ConsistOf(ContainSubstring("story_test.go")))
	}
}

// passQuietly does what has written to standard error: it starts, resets and stops with an operator at work.
func passQuietly(t *testing.T) {
	logs.SlowCall = time.Hour // beside the other tests, the wait for a start slot alone can take over 30 s
	c := framework.Start(t, cluster.Config{})
	framework.StartOperator(t, c, operator.Config{Setup: shopkeeper("")})
	for range 5 {
		stockShop(t, c, "default")
		framework.Reset(t, c)
	}
}

func init() {
	roles["logger"] = func() { asTest(logUnderAGlobalLogger) }
	roles["quiet"] = func() { asTest(passQuietly) }
}

func TestPassingTestPrintsNothing(t *testing.T) {
	takeTurn(t)
	g, child := NewWithT(t), play(t, "quiet")
	g.Expect(child.Wait()).To(Succeed(), child.text)
	g.Expect(child.text()).To(MatchRegexp(`^=== RUN   TestChild\n--- PASS: TestChild \S+\nPASS\n$`))
}

func TestOperatorsLinesKeepTheirCaller(t *testing.T) {
	takeTurn(t)
	child := play(t, "logger")
	NewWithT(t).Expect(child.Wait()).To(Succeed(), child.text)
}
