package play

import (
	"cmp"
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/api/facts"
)

// autoscale does the work of Kubernetes' controller for each of the operator's autoscalers that names a workload.
func (t *trial) autoscale(ctx context.Context) error {
	state := t.run.End()
	_, references := state.Names()
	for key, workload := range state.Live() {
		for _, r := range references {
			isTarget := r.Name == facts.Name{Sort: workload.GetKind(), Text: key.Name} && facts.IsWorkload(key.Resource)
			if !isTarget || r.By.Resource != facts.Autoscalers {
				continue
			}
			if err := t.scale(ctx, workload.DeepCopy(), state.Get(r.By).DeepCopy()); err != nil {
				return err
			}
		}
	}
	return nil
}

// scale adds a replica, or else takes one away, within an autoscaler's bounds.
func (t *trial) scale(ctx context.Context, workload, autoscaler *unstructured.Unstructured) error {
	now, _, _ := unstructured.NestedInt64(workload.Object, "spec", "replicas")
	least, _, _ := unstructured.NestedInt64(autoscaler.Object, "spec", "minReplicas")
	most, _, _ := unstructured.NestedInt64(autoscaler.Object, "spec", "maxReplicas")
	if now == 0 {
		return nil // an autoscaler leaves such a workload alone
	}
	wanted := max(least, min(now+1, most))
	if wanted == now {
		wanted = max(least, now-1)
	}
	patch := func(text string) client.Patch {
		return client.RawPatch(types.MergePatchType, fmt.Appendf(nil, text, wanted))
	}
	return cmp.Or(t.client.Status().Patch(ctx, autoscaler, patch(`{"status":{"currentReplicas":%[1]d,"desiredReplicas":%[1]d}}`)),
		t.client.Patch(ctx, workload, patch(`{"spec":{"replicas":%d}}`)))
}
