package integration

import (
	"context"
	"errors"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/api/history"
	runningcluster "github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/operator"
	"github.com/steadyenv/steadyenv/testhook"
)

// The history leads back from an operator's change, through its reconcile and the event, to the line of the test.
func TestHistoryLinksCausesAndEffects(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	wanted := predicate.NewPredicateFuncs(func(o client.Object) bool { return o.GetName() != "dropped" })
	startOperator(t, c, operator.Config{RESTConfig: c.RESTConfig(), Name: "echo", Setup: controlling(
		func(b *builder.Builder) {
			b.For(&corev1.ConfigMap{}, builder.WithPredicates(wanted)).Owns(&corev1.Secret{})
		},
		func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
			return reconcile.Result{RequeueAfter: time.Hour}, errors.Join(cl.Get(ctx, key("default", name), configMap(name)), second(ensure(ctx, cl, secret(name))))
		})})
	since := history.Now()
	g.Expect(errors.Join(c.Client().Create(ctx, configMap("a")), c.Client().Create(ctx, configMap("dropped")))).To(Succeed())
	framework.Settle(t, c)

	records, complete := must(runningcluster.Of(c)).History().Since(since)
	g.Expect(complete).To(BeTrue())
	index, outcomes := history.NewIndex(records), map[string]history.EventOutcome{}
	var change, read, result *history.Record
	for _, r := range records {
		switch {
		case r.Event != nil:
			outcomes[r.Event.String()] = r.Event.Outcome
		case r.Change != nil && r.Change.Resource == "secrets":
			change = r
		case r.Request != nil && r.Request.Cached:
			read = r
		case r.Result != nil && r.Result.RequeueAfter > 0:
			result = r
		}
	}
	g.Expect(outcomes).To(Equal(map[string]history.EventOutcome{
		"configmaps default/a": history.Enqueued, "configmaps default/dropped": history.Filtered, "secrets default/a": history.Unmapped,
	}))
	write := index.WriterOf(change)
	g.Expect(write).To(And(HaveField("Actor.Name", "echo"), HaveField("Cluster", c.Name()), HaveField("Request.Source", ContainSubstring("settle_test.go"))))
	reconciled := index.At(write.Request.Reconcile)
	g.Expect(reconciled.Reconcile.String()).To(Equal("controller maps for default/a"))
	g.Expect([]history.Seq{read.Request.Reconcile, result.Result.Reconcile}).To(HaveEach(reconciled.Seq))
	g.Expect(reconciled.Reconcile.Triggers).To(HaveLen(1))
	event := index.At(reconciled.Reconcile.Triggers[0]).Event
	g.Expect(read.Request.Revision).To(Equal(event.Revision))
	g.Expect(index.WriterOf(index.ChangeAt(c.Name(), event.Revision))).To(And(HaveField("Actor.Role", history.Test), HaveField("Request.Source", ContainSubstring("history_test.go"))))
}

func TestWritesNameTheirClusterAndLeaveOutDryRuns(t *testing.T) {
	g, _, c := borrow(t, plainPool)
	island := start(t, cluster.Config{Name: "island"})
	op := startOperator(t, c, operator.Config{Setup: func(ctx context.Context, _ manager.Manager) error {
		remote := clientFor(t, testhook.Adopt(ctx, island.RESTConfig()))
		return errors.Join(second(ensure(ctx, remote, configMap("a"))), second(ensure(ctx, remote, configMap("a"))), remote.Delete(ctx, configMap("a"), client.DryRunAll))
	}})
	g.Expect(op.Writes()).To(HaveExactElements(HaveField("Cluster", "island"), WithTransform(operator.Write.String, HaveSuffix("on cluster island: Already Exists"))))
}
