package integration

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/testkit"
	"github.com/steadyenv/steadyenv/operator"
)

func TestResetUndoesANewStorageVersion(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	first, second := testkit.CRD(group, "Migrated"), testkit.CRD(group, "Migrated", "v2", "v1")
	g.Expect(c.InstallCRDs(ctx, crdinstall.Objects(first))).To(Succeed())
	obj := testkit.Object(first, "default", "a")
	g.Expect(errors.Join(c.Client().Create(ctx, obj), c.Checkpoint(ctx), c.InstallCRDs(ctx, crdinstall.Objects(second)))).To(Succeed())
	obj.SetLabels(map[string]string{"migrated": "yes"})
	g.Expect(c.Client().Update(ctx, obj)).To(Succeed())
	reset(g, c)
	restored := testkit.Object(first, "default", "a")
	g.Expect(c.Client().Get(ctx, key("default", "a"), restored)).To(Succeed())
	g.Expect(restored.GetLabels()).To(BeEmpty())
}

func TestResetLeavesANamedLeaseAlone(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	g.Expect(c.Client().Create(ctx, &corev1.Namespace{ObjectMeta: named("", "elections")})).To(Succeed())
	op := startOperator(t, c, operator.Config{Replicas: 3, Setup: echo(nil), Options: func(o *manager.Options) {
		o.LeaderElectionID, o.LeaderElectionNamespace = "mine", "elections"
	}})
	lease := func() (lease coordinationv1.Lease) {
		g.Expect(c.Client().Get(ctx, key("elections", "mine"), &lease)).To(Succeed())
		return lease
	}
	before, leader := lease(), op.Leader()
	for range 3 {
		expectEchoes(t, c, 1, nil)
		reset(g, c)
		g.Expect(lease()).To(And(HaveField("UID", before.UID), HaveField("Spec.HolderIdentity", before.Spec.HolderIdentity)))
	}
	g.Expect(op.Leader()).To(Equal(leader))
	g.Expect(op.Writes()).NotTo(ContainElement(HaveField("Verb", "update")), "renewals are no writes")
	g.Expect(op.Stop(ctx)).To(Succeed())
	reset(g, c)
	g.Expect(get(c.Client(), &before)()).To(beNotFound())
}

func TestClientForgetsARemovedCRD(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	for _, scope := range []apiextensionsv1.ResourceScope{apiextensionsv1.NamespaceScoped, apiextensionsv1.ClusterScoped} {
		moving := testkit.CRD(group, "Moving")
		moving.Spec.Scope = scope
		g.Expect(c.InstallCRDs(ctx, crdinstall.Objects(moving))).To(Succeed())
		g.Expect(c.Client().Create(ctx, testkit.Object(moving, "default", "a"))).To(Succeed())
		reset(g, c)
	}
}

func TestResetOfEncryptedSecrets(t *testing.T) {
	takeTurn(t)
	g, ctx := NewWithT(t), t.Context()
	c := start(t, cluster.Config{Env: withFlags("encryption-provider-config=" + writeFile(t.TempDir(), "encryption.yaml", `
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources: [{resources: [secrets], providers: [{aescbc: {keys: [{name: test, secret: MDEyMzQ1Njc4OWFiY2RlZg==}]}}]}]`))})
	cl, edited, replacement := c.Client(), secret("edited"), secret("replaced")
	g.Expect(errors.Join(cl.Create(ctx, edited), cl.Create(ctx, secret("replaced")), c.Checkpoint(ctx))).To(Succeed())
	edited.StringData = map[string]string{"a": "b"}
	g.Expect(errors.Join(cl.Update(ctx, edited), cl.Delete(ctx, secret("replaced")), cl.Create(ctx, replacement))).To(Succeed())
	w := must(clientset(t, c.RESTConfig()).CoreV1().Secrets("default").Watch(ctx, metav1.ListOptions{ResourceVersion: replacement.ResourceVersion}))
	defer w.Stop()
	reset(g, c)
	var events []string
	for range 3 {
		var e watch.Event
		g.Eventually(w.ResultChan()).Should(Receive(&e))
		events = append(events, fmt.Sprint(e.Type, " ", e.Object.(client.Object).GetName()))
	}
	g.Expect(events).To(ConsistOf("MODIFIED edited", "DELETED replaced", "ADDED replaced"))
}

func TestRestartDuringResetLeavesNoManager(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	var managers atomic.Int32
	stopping := make(chan struct{}, 10)
	op := startOperator(t, c, operator.Config{Setup: running(func(ctx context.Context) error {
		managers.Add(1)
		defer managers.Add(-1)
		<-ctx.Done()
		stopping <- struct{}{}
		return nil
	})})
	done := make(chan error)
	go func() { done <- cluster.Reset(ctx, c) }()
	<-stopping
	g.Expect(errors.Join(op.Restart(ctx), <-done)).To(Succeed())
	g.Expect(managers.Load()).To(BeEquivalentTo(1))
	g.Expect(op.Stop(ctx)).To(Succeed())
	g.Expect(managers.Load()).To(BeZero())
	g.Expect(op.Restart(ctx)).To(MatchError(operator.ErrStopped))
}

func TestStopFindsAnOperatorThatIsStarting(t *testing.T) {
	takeTurn(t)
	g, c := NewWithT(t), start(t, cluster.Config{})
	entered, result := make(chan context.Context), make(chan error)
	go func() {
		result <- second(operator.Start(t.Context(), c, operator.Config{Setup: func(ctx context.Context, _ manager.Manager) error {
			entered <- ctx
			<-ctx.Done()
			return nil
		}}))
	}()
	setupCtx := <-entered
	g.Expect(cluster.Rewind(briefly(t), c)).To(failWith("to start or stop"))
	g.Expect(c.Stop(t.Context())).To(Succeed())
	g.Expect(setupCtx.Err()).To(HaveOccurred())
	g.Expect(<-result).To(MatchError(operator.ErrStopped))
}

// The server goes on with a write whose caller has gone, for as long as a webhook keeps it.
func TestStopWaitsForTheLastWrite(t *testing.T) {
	g, ctx, c := borrow(t, widgetPool)
	for _, cfg := range []*rest.Config{c.RESTConfig(), framework.Proxy(t, c.RESTConfig()).RESTConfig()} {
		test, arrived, cancelled := newFakeT(t, "late"), make(chan struct{}), make(chan struct{})
		framework.Create(test, c, validatingHooks("slow", at(c, "/slow"), "secrets"))
		startOperator(test, c, operator.Config{PartialWebhooks: true, Setup: serving("/slow", allow(func() {
			close(arrived)
			<-cancelled
		}))})
		writer := startOperator(test, c, operator.Config{PartialWebhooks: true, RESTConfig: cfg, Setup: func(_ context.Context, mgr manager.Manager) error {
			return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
				defer close(cancelled)
				return mgr.GetClient().Create(ctx, secret("late"))
			}))
		}})
		<-arrived
		g.Expect(writer.Stop(ctx)).To(Succeed())
		g.Expect(c.Client().Delete(ctx, secret("late"))).To(Succeed(), "it has landed by then")
		g.Expect(test.end()).To(BeEmpty())
	}
}
