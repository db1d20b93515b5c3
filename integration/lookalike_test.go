package integration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/steadyenv/steadyenv/explore"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/testkit"
)

// lookalike has the mechanism of a bug that was published for a real operator.
type lookalike struct {
	after     string // the published bug
	reconcile func(*world)
	kinds     []client.Object
	steps     []explore.Step
	// works is an ordinary test's assertion on the end state.
	works func(has func(client.Object) bool) bool
	// plan finds the bug, and the finding has the text in shows.
	plan, shows string
}

var (
	someSecret, somePod, someSet client.Object = &corev1.Secret{}, &corev1.Pod{}, &appsv1.StatefulSet{}
)

func exists(objs ...client.Object) func(func(client.Object) bool) bool {
	return func(has func(client.Object) bool) bool {
		return !slices.ContainsFunc(objs, func(obj client.Object) bool { return !has(obj.DeepCopyObject().(client.Object)) })
	}
}

func isGone(obj client.Object) func(func(client.Object) bool) bool {
	return func(has func(client.Object) bool) bool { return !exists(obj)(has) }
}

var lookalikes = map[string]lookalike{
	"ClaimNeverGrown": {
		after: "rabbitmq/cluster-operator#782", reconcile: growClaim, kinds: []client.Object{someSecret, someSet},
		steps: []explore.Step{createApp("1"), resizeApp("2")}, plan: "crash after delete statefulsets.apps default/db", shows: "secrets default/claim has metadata.annotations.size",
		works: func(has func(client.Object) bool) bool {
			claim := secret("claim")
			return has(claim) && claim.Annotations["size"] == "2"
		},
	},
	"SecondSecretMissing": {
		after: "Percona K8SPSMDB-578", reconcile: makeKeyPair, kinds: []client.Object{someSecret},
		steps: []explore.Step{createApp("1")}, works: exists(secret("key"), secret("cert")),
		plan: "crash after create secrets default/key", shows: "crashed after creating Secret default/key, before creating Secret default/cert",
	},
	"RestartForgotten": {
		after: "konpyutaika/nifikop#49", reconcile: restartOnChange, kinds: []client.Object{someSecret, somePod},
		steps: []explore.Step{createApp("1"), resizeApp("2")}, works: exists(newPod("db", "")),
		plan: "crash after update secrets default/config", shows: "pods default/db was replaced 0 times",
	},
	"StatusHalfSet": {
		after: "konpyutaika/nifikop#79", reconcile: trackMember, kinds: []client.Object{somePod},
		steps: []explore.Step{createApp("1"), resizeApp("0")}, works: isGone(newPod("db", "")),
		plan: "crash after update configmaps default/app", shows: "pods default/db is extra",
	},
	"PhaseSavedLate": {
		after: "Orange-OpenSource/casskop#370", reconcile: decommission, kinds: []client.Object{somePod},
		steps: []explore.Step{createApp("1"), resizeApp("0")}, works: isGone(newPod("db", "")),
		plan: "crash after delete pods default/db", shows: "the pod to decommission is missing",
	},
	"SuccessorsSetDeleted": {
		after: "rabbitmq/cluster-operator#648", reconcile: finalizeSet, kinds: []client.Object{someSet},
		steps: []explore.Step{createApp("1"), deleteApp, createApp("1")}, works: exists(newStatefulSet("db", 1)),
		plan: "see the state before delete statefulsets.apps default/db after step 3", shows: "had 3 creates and 2 deletes",
	},
	"LiveClaimDeleted": {
		after: "pravega/zookeeper-operator#314", reconcile: dropSpareClaim, kinds: []client.Object{someSecret},
		steps: []explore.Step{createApp("1"), resizeApp("0"), resizeApp("1")}, works: exists(secret("claim")),
		plan: "see the state before delete secrets default/claim after step 3", shows: "had 3 creates and 2 deletes",
	},
	"SuccessorsSecretDeleted": {
		after: "elastic/cloud-on-k8s#5249", reconcile: collectOrphan, kinds: []client.Object{someSecret},
		steps: []explore.Step{createApp("1"), deleteApp, createApp("1")}, works: exists(secret("password")),
		plan: "see the state before delete secrets default/password after step 3", shows: "had 3 creates and 2 deletes",
	},
	"TerminationMissed": {
		after: "instaclustr/cassandra-operator#398", reconcile: dropClaimOfLeaver, kinds: []client.Object{someSecret, somePod},
		steps: []explore.Step{startMember, beginTermination, endTermination}, works: isGone(secret("claim")),
		plan: "miss steps 2-3", shows: "secrets default/claim is extra",
	},
	"ScaleDownRefused": {
		after: "rabbitmq/cluster-operator#758", reconcile: onlyScaleUp, kinds: []client.Object{someSet},
		steps: []explore.Step{createApp("1"), resizeApp("3"), resizeApp("2")}, works: exists(newStatefulSet("db", 1)),
		plan: "miss steps 2-3", shows: "spec.replicas = 2, and undisturbed 3",
	},
	"TooManyPods": {
		after: "ray-project/kuberay#715", reconcile: countPods, kinds: []client.Object{somePod},
		steps: []explore.Step{createApp("1")}, works: func(has func(client.Object) bool) bool { return has(configMap("app")) },
		plan: "lose the reply and the events of create pods default/worker-*", shows: "there are ",
	},
}

// growClaim deletes the set, whose template cannot change, and judges the claim's size from the set.
func growClaim(w *world) {
	app, set, claim := configMap("app"), newStatefulSet("db", 1), secret("claim")
	if !w.has(app) {
		return
	}
	size := app.Data["size"]
	if w.ensure(noted(claim, "size", size)); w.mended {
		w.note(claim, "size", size)
	}
	if w.has(set) && set.Annotations["size"] != size {
		w.deleteExactly(set)
		w.note(claim, "size", size)
	}
	w.ensure(noted(newStatefulSet("db", 1), "size", size))
}

// makeKeyPair takes the first Secret as a sign of both.
func makeKeyPair(w *world) {
	if w.has(configMap("app")) && (w.mended || !w.has(secret("key"))) {
		w.ensure(secret("key"))
		w.ensure(secret("cert"))
	}
}

// restartOnChange notes that a restart is needed only after the change that shows the need.
func restartOnChange(w *world) {
	app, config, pod := configMap("app"), secret("config"), newPod("db", "")
	if !w.uncached().has(app) {
		return
	}
	size, template := app.Data["size"], newPod("db", "")
	if w.ensure(noted(config, "size", size)); config.Annotations["size"] != size {
		if w.note(config, "size", size); !w.mended {
			w.note(app, "restart", "needed")
		}
	}
	if w.mended {
		noted(template, "size", size)
	}
	if w.has(pod) && (app.Annotations["restart"] == "needed" || w.mended && pod.Annotations["size"] != size) {
		w.deleteExactly(pod)
	}
	w.note(app, "restart", "")
	w.ensure(template)
}

// trackMember sets two status fields only when it creates the pod, and needs the second to scale down.
func trackMember(w *world) {
	app, pod := configMap("app"), newPod("db", "")
	if !w.uncached().has(app) {
		return
	}
	if sizeOf(app) == 1 && (w.mended || !w.has(pod)) {
		w.ensure(pod)
		w.note(app, "configuration", "in sync")
		w.note(app, "member", "joined")
	}
	if sizeOf(app) == 0 && (w.mended || app.Annotations["member"] == "joined") {
		w.deleteByName(pod)
		w.note(app, "configuration", "removed")
		w.note(app, "member", "left")
	}
}

// decommission removes the pod before it saves that it has.
func decommission(w *world) {
	app, pod := configMap("app"), newPod("db", "")
	switch {
	case !w.uncached().has(app) || app.Annotations["phase"] == "done":
	case sizeOf(app) == 1:
		w.ensure(pod)
	case !w.has(pod) && !w.mended:
		w.err = errors.New("the pod to decommission is missing")
	default:
		w.deleteByName(pod)
		w.note(app, "phase", "done")
	}
}

// finalizeSet deletes the set of a terminating owner by its name.
func finalizeSet(w *world) {
	const finalizer = "example.com/set"
	app, set := configMap("app"), newStatefulSet("db", 1)
	switch {
	case !w.has(app):
	case app.DeletionTimestamp == nil:
		if controllerutil.AddFinalizer(app, finalizer) {
			w.update(app)
		}
		w.ensure(noted(set, "owner", string(app.UID)))
	default:
		if !w.mended {
			w.deleteByName(set)
		} else if w.uncached().has(set) && set.Annotations["owner"] == string(app.UID) {
			w.deleteExactly(set)
		}
		controllerutil.RemoveFinalizer(app, finalizer)
		w.do(func() error { return client.IgnoreNotFound(w.client.Update(w.ctx, app)) })
	}
}

// dropSpareClaim trusts the cached number of replicas.
func dropSpareClaim(w *world) {
	app, claim := configMap("app"), secret("claim")
	switch {
	case !w.has(app):
	case sizeOf(app) == 1:
		w.ensure(claim)
	case !w.has(claim):
	case w.mended:
		w.deleteExactly(claim)
	default:
		w.deleteByName(claim)
	}
}

// collectOrphan trusts the cache that the owner is absent.
func collectOrphan(w *world) {
	password := secret("password")
	if w.has(configMap("app")) {
		w.ensure(password)
	} else if w.has(password) && (!w.mended || !w.uncached().has(configMap("app"))) {
		w.deleteByName(password)
	}
}

func startMember(ctx context.Context, cl client.Client) error {
	pod := newPod("db", "")
	pod.Finalizers = []string{"example.com/kubelet"}
	return errors.Join(cl.Create(ctx, pod), cl.Create(ctx, secret("claim")))
}

func beginTermination(ctx context.Context, cl client.Client) error {
	return cl.Delete(ctx, newPod("db", ""))
}

func endTermination(ctx context.Context, cl client.Client) error {
	return cl.Patch(ctx, newPod("db", ""), client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`)))
}

// dropClaimOfLeaver acts only if it catches the pod terminating.
func dropClaimOfLeaver(w *world) {
	pod, claim := newPod("db", ""), secret("claim")
	if w.has(claim) && (w.has(pod) && pod.DeletionTimestamp != nil || w.mended && !w.uncached().has(pod)) {
		w.deleteExactly(claim)
	}
}

// onlyScaleUp ends at the largest size that it has happened to see.
func onlyScaleUp(w *world) {
	app := configMap("app")
	if !w.has(app) {
		return
	}
	size := sizeOf(app)
	set := newStatefulSet("db", size)
	if w.ensure(set); *set.Spec.Replicas < size || w.mended && *set.Spec.Replicas != size {
		set.Spec.Replicas = &size
		w.update(set)
	}
}

// countPods counts the pods in its cache, and gives new ones generated names.
func countPods(w *world) {
	app, pods := configMap("app"), &corev1.PodList{}
	if w.mended {
		w.uncached()
	}
	if w.do(func() error { return w.from.List(w.ctx, pods) }); w.has(app) && len(pods.Items) < int(sizeOf(app)) {
		pod := newPod("", "")
		pod.GenerateName = "worker-"
		w.create(pod)
	}
}

func (l lookalike) scenario(mended bool) explore.Scenario {
	return explore.Scenario{Operator: operating(mended, l.reconcile, l.kinds...), Steps: l.steps, OlderState: true}
}

func TestExploreFindsPublishedBugs(t *testing.T) {
	t.Parallel()
	for name, bug := range lookalikes {
		t.Run(name, func(t *testing.T) {
			g, ctx, c := borrow(t, plainPool)
			t.Log("a look-alike of", bug.after)
			scenario := bug.scenario(false)

			ordinary := startOperator(t, c, scenario.Operator)
			for _, step := range bug.steps {
				g.Expect(step(ctx, c.Client())).To(Succeed())
				framework.Settle(t, c)
			}
			g.Expect(bug.works((&world{ctx: ctx, from: c.Client()}).has)).To(BeTrue(), "it passes an ordinary test")
			g.Expect(errors.Join(ordinary.Stop(ctx), c.Reset(ctx))).To(Succeed())

			report := must(explore.Run(ctx, c, scenario))
			g.Expect(report.Findings).To(ContainElement(Or(HaveField("Plan", bug.plan), HaveField("AlsoBy", ContainElement(bug.plan)))), "%s\n%s", report, report.Findings)

			scenario.Replay = bug.plan
			for range testkit.Volume(1, 20) {
				replay := must(explore.Run(ctx, c, scenario))
				g.Expect(replay.Trials).To(Equal(1))
				g.Expect(replay.Findings).To(ConsistOf(WithTransform(explore.Finding.String, containAll(bug.shows, fmt.Sprintf("Replay: %q", bug.plan)))))
			}
		})
	}
}

func TestExploreAcquitsTheMendedTwins(t *testing.T) {
	t.Parallel()
	for name, bug := range lookalikes {
		t.Run(name, func(t *testing.T) {
			g, ctx, c := borrow(t, plainPool)
			for range testkit.Volume(1, 20) {
				report := must(explore.Run(ctx, c, bug.scenario(true)))
				g.Expect(report.Findings).To(BeEmpty(), "%s", report.Findings)
				g.Expect(report.Trials - report.NotTriggered).To(BeNumerically(">", 2))
				tally.trials.Add(int64(report.Trials))
			}
		})
	}
}
