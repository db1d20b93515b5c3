package integration

import (
	"context"
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
	"github.com/steadyenv/steadyenv/explore"
	"github.com/steadyenv/steadyenv/internal/testkit"
	"github.com/steadyenv/steadyenv/operator"
)

// widgetLookalikes have a custom resource with a status subresource. Their user creates, repaints and perhaps deletes it.
var widgetLookalikes = map[string]struct {
	reconcile   func(*world, *v2.Widget)
	deletes     bool
	plan, shows string
}{
	"StatusOnlyAfterAChange": {
		reconcile: reportOnChange, plan: "crash after update secrets default/paint", shows: `status.painted = "red", and undisturbed "blue"`,
	},
	"StatusBeforeTheWork": {
		reconcile: trustStatus, plan: "fail update secrets default/paint", shows: "secrets default/paint has metadata.annotations.color",
	},
	"CleanupFromStatus": {
		reconcile: cleanUpByStatus, deletes: true, plan: "crash after create secrets default/paint-*", shows: "secrets default/paint-* is extra",
	},
}

func (w *world) reportPainted(widget *v2.Widget, painted string) {
	if widget.Status.Painted != painted {
		widget.Status.Painted = painted
		w.do(func() error { return w.client.Status().Update(w.ctx, widget) })
	}
}

// paint reports whether it had anything to do.
func (w *world) paint(widget *v2.Widget) bool {
	paint := secret("paint")
	if !w.uncached().has(paint) {
		w.do(func() error { return controllerutil.SetControllerReference(widget, paint, w.client.Scheme()) })
		w.create(noted(paint, "color", widget.Spec.Color))
		return true
	}
	defer w.note(paint, "color", widget.Spec.Color)
	return paint.Annotations["color"] != widget.Spec.Color
}

// reportOnChange writes the status only in the reconcile that has changed the child.
func reportOnChange(w *world, widget *v2.Widget) {
	if w.paint(widget) || w.mended {
		w.reportPainted(widget, widget.Spec.Color)
	}
}

// trustStatus writes the status first, and then takes it as a sign that the work is done.
func trustStatus(w *world, widget *v2.Widget) {
	if widget.Status.Painted != widget.Spec.Color || w.mended {
		w.reportPainted(widget, widget.Spec.Color)
		w.paint(widget)
	}
}

// cleanUpByStatus knows the child that it must delete only from the status, which it writes after the child.
func cleanUpByStatus(w *world, widget *v2.Widget) {
	const finalizer = "example.com/paint"
	if !w.uncached().has(widget) {
		return
	}
	paint := secret(widget.Status.Painted)
	switch {
	case widget.DeletionTimestamp != nil:
		if paint.Name != "" {
			w.deleteByName(paint)
		}
		controllerutil.RemoveFinalizer(widget, finalizer)
		w.update(widget)
	case controllerutil.AddFinalizer(widget, finalizer):
		w.update(widget)
	case w.mended:
		w.reportPainted(widget, "paint-"+string(widget.UID))
		w.ensure(secret(widget.Status.Painted))
	case paint.Name == "":
		paint.GenerateName = "paint-"
		w.create(paint)
		w.reportPainted(widget, paint.Name)
	}
}

func widgetScenario(name string, mended bool) explore.Scenario {
	door := func() *v2.Widget {
		return &v2.Widget{ObjectMeta: named("default", "door"), Spec: v2.WidgetSpec{Color: "red"}}
	}
	steps := []explore.Step{
		func(ctx context.Context, cl client.Client) error { return cl.Create(ctx, door()) },
		func(ctx context.Context, cl client.Client) error {
			return cl.Patch(ctx, door(), client.RawPatch(types.MergePatchType, []byte(`{"spec":{"color":"blue"}}`)))
		},
	}
	if widgetLookalikes[name].deletes {
		steps = append(steps, func(ctx context.Context, cl client.Client) error { return cl.Delete(ctx, door()) })
	}
	setup := func(_ context.Context, mgr manager.Manager) error {
		return builder.ControllerManagedBy(mgr).For(&v2.Widget{}).Owns(&corev1.Secret{}).Complete(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			w := &world{ctx: ctx, client: mgr.GetClient(), from: mgr.GetClient(), server: mgr.GetAPIReader(), mended: mended}
			if widget := door(); w.has(widget) {
				widgetLookalikes[name].reconcile(w, widget)
			}
			return reconcile.Result{}, w.err
		}))
	}
	return explore.Scenario{Operator: operator.Config{Setup: all(setup, widgetWebhooks(nil))}, Steps: steps}
}

func TestExploreJudgesOperatorsOfACustomResource(t *testing.T) {
	t.Parallel()
	for name, bug := range widgetLookalikes {
		t.Run(name, func(t *testing.T) {
			g, ctx, c := borrow(t, widgetPool)
			faulty, mended := widgetScenario(name, false), widgetScenario(name, true)
			faulty.Replay = bug.plan
			g.Expect(fmt.Sprint(must(explore.Run(ctx, c, faulty)).Findings)).To(ContainSubstring(bug.shows))

			mended.MaxTrials = testkit.Volume(12, 20)
			for range testkit.Volume(1, 20) {
				report := must(explore.Run(ctx, c, mended))
				g.Expect(report.Findings).To(BeEmpty(), "%s", report.Findings)
				g.Expect(report.Trials - report.NotTriggered).To(BeNumerically(">", 8))
				tally.trials.Add(int64(report.Trials))
			}
		})
	}
}
