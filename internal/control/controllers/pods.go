package controllers

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// finishPodDeletions removes the pods that a request of the controllers has deleted, if they are bound to a node that does
// not exist. No kubelet would do that. A real cluster leaves it to the pod garbage collector, which we do not run, since it
// would also delete the pods that a test has bound to a made-up node and still needs.
func (r *Runner) finishPodDeletions(ctx context.Context, namespace, name string) error {
	api, deleted := r.Clients.CoreV1(), metav1.ListOptions{}
	if name != "" {
		deleted.FieldSelector = fields.OneTermEqualSelector("metadata.name", name).String()
	}
	pods, err := api.Pods(namespace).List(ctx, deleted)
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp == nil || pod.Spec.NodeName == "" {
			continue
		}
		if _, missing := api.Nodes().Get(ctx, pod.Spec.NodeName, metav1.GetOptions{}); apierrors.IsNotFound(missing) {
			atOnce := metav1.DeleteOptions{GracePeriodSeconds: new(int64), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
			err = errors.Join(err, client.IgnoreNotFound(api.Pods(namespace).Delete(ctx, pod.Name, atOnce)))
		}
	}
	return err
}
