package play

import (
	"cmp"
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/manifest"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/played"
)

// convert reads an object in each of the step's versions, writes it back unchanged, and records what that has cost it.
func (t *trial) convert(ctx context.Context, step plan.Step) error {
	object := step.Objects[0].Unstructured()
	for _, version := range step.Versions {
		before, err := t.get(ctx, object)
		if err != nil {
			return skipIfRefused(err) // the operator may have deleted it
		}
		other, loss := object.DeepCopy(), played.Loss{Version: version}
		other.SetGroupVersionKind(object.GroupVersionKind().GroupKind().WithVersion(version))
		if err := t.update(ctx, other, func(*unstructured.Unstructured) {}); err != nil {
			loss.Error = err.Error()
		} else if after, err := t.get(ctx, object); err == nil {
			loss.Fields = slices.DeleteFunc(objdiff.Changes(facts.Content(before), facts.Content(after)), func(f objdiff.Field) bool {
				return f.Before == nil || compare.IsOnlyForm(f)
			})
		}
		if loss.Error != "" || len(loss.Fields) > 0 {
			t.present().Losses = append(t.present().Losses, loss)
		}
	}
	return nil
}

// installPreviousCRDs replaces the cluster's CRDs until the upgrade, if the plan begins with a previous release that has its own.
func (t *trial) installPreviousCRDs(ctx context.Context) error {
	if !t.plan.Previous || len(t.cfg.PreviousCRDs) == 0 {
		return nil
	}
	list, err := t.running.Clients().CRDs.CustomResourceDefinitions().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, crd := range list.Items {
		t.currentCRDs = append(t.currentCRDs, &crdstate.CRD{ObjectMeta: manifest.Cleaned(crd.ObjectMeta), Spec: crd.Spec})
	}
	// An update could not take away a version that has been the stored one.
	if err := t.cluster.UninstallCRDs(ctx, t.cfg.PreviousCRDs...); err != nil {
		return err
	}
	return t.cluster.InstallCRDs(ctx, t.cfg.PreviousCRDs...)
}

// upgrade stops the previous release, and starts the operator with its own CRDs.
func (t *trial) upgrade(ctx context.Context) error {
	t.claimFailures()
	t.discardOperator(ctx)
	err := t.deleteElections(ctx)
	if err == nil && len(t.currentCRDs) > 0 {
		err = t.cluster.InstallCRDs(ctx, crdinstall.Objects(t.currentCRDs...))
	}
	if err != nil {
		return err
	}
	return t.startOperator(ctx, &t.cfg.Operator)
}

// deleteElections spares the next operator the wait for the leases of the last.
func (t *trial) deleteElections(ctx context.Context) (err error) {
	leases := sets.New[history.Object]()
	for _, r := range t.run.Own(t.run.Records) {
		if r.Request != nil && r.Request.Election && r.Request.Stored {
			leases.Insert(r.Request.Object)
		}
	}
	for lease := range leases {
		err = cmp.Or(err, t.doChore(ctx, facts.Chore{Object: lease}))
	}
	return err
}
