package nodesim

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/api/kube"
)

// needsEvictions reports whether the server is so old that its taint controller may not find a node's
// pods. It then relies on an index of the node lifecycle controller's, which does not run.
func needsEvictions(ctx context.Context, clients *kube.Clients) (bool, error) {
	text, err := clients.Version(ctx)
	if err != nil {
		return false, err
	}
	have, err := version.ParseGeneric(text)
	return err == nil && have.LessThan(version.MajorMinor(1, 34)), err
}

// evict does what the taint controller does to a pod that must leave its node.
func (s *Simulator) evict(ctx context.Context, pod *corev1.Pod) error {
	pods := s.clients.CoreV1().Pods(pod.Namespace)
	disrupted := fmt.Appendf(nil, `{"metadata":{"uid":%q},"status":{"conditions":[{"type":%q,"status":"True","reason":"DeletionByTaintManager"}]}}`, pod.UID, corev1.DisruptionTarget)
	_, err := pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, disrupted, metav1.PatchOptions{}, "status")
	if err == nil {
		err = pods.Delete(ctx, pod.Name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))})
	}
	return client.IgnoreNotFound(err)
}
