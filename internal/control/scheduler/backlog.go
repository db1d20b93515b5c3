package scheduler

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/workloads"
)

// A pod that could not be scheduled is tried again when the cluster has changed,
// with no sign if the verdict stays. These are how long that may take.
const (
	// The scheduler may be starting, and then looks at its caches ten times a second.
	retryPatience = 250 * time.Millisecond
	// Before 1.33 the pod first waits out a back-off of 1 s, which is checked once a second.
	olderRetryPatience = 2250 * time.Millisecond
)

// Backlog implements [running.BacklogReader].
func (r *Runner) Backlog(ctx context.Context, c *running.Cluster) (running.Backlog, error) {
	return r.backlog.Get(c, []schema.GroupResource{corev1.Resource("pods")}, func() (backlog running.Backlog, err error) {
		unbound := "spec.nodeName=,status.phase=Pending"
		pods, err := r.Clients.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: unbound})
		if err != nil {
			return backlog, err
		}
		for _, pod := range pods.Items {
			if patience := r.patienceFor(&pod); patience > backlog.Patience {
				backlog = running.Backlog{What: fmt.Sprintf("%s has yet to place pod %s/%s", r.Name(), pod.Namespace, pod.Name), Patience: patience}
			}
		}
		return backlog, nil
	})
}

func (r *Runner) patienceFor(pod *corev1.Pod) time.Duration {
	refused := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable
	})
	switch v, err := version.ParseGeneric(r.Kubernetes); {
	case !slices.Contains(r.profiles, pod.Spec.SchedulerName) || pod.DeletionTimestamp != nil || len(pod.Spec.SchedulingGates) > 0:
		return 0
	case !refused || pod.Status.NominatedNodeName != "":
		return workloads.Patience
	case err == nil && v.AtLeast(version.MajorMinor(1, 33)):
		return retryPatience
	}
	return olderRetryPatience
}
