package scheduler

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/steadyenv/steadyenv/internal/control/podlife"
	"github.com/steadyenv/steadyenv/internal/control/running"
)

// A pod that could not be scheduled is tried again when the cluster has changed,
// with no sign if the verdict stays. These are how long that may take.
const (
	// The scheduler may be starting, and then looks at its caches ten times a second.
	retryTime = 250 * time.Millisecond
	// Before 1.33 the pod first waits out a back-off of 1 s, which is checked once a second.
	olderBackOff = 2 * time.Second
	// Once it has chosen a node, it looks once a second whether the pod's claims are bound.
	claimsTime = 1250 * time.Millisecond
	// waitingTime is for a pod that it may keep without a verdict, such as one that waits for a device.
	waitingTime = 5 * time.Second
)

// Backlog implements [running.BacklogReader].
func (r *Runner) Backlog(ctx context.Context, c *running.Cluster) (running.Backlog, error) {
	backlog, err := r.backlog.Get(ctx, c, func(reads running.Reads) (tasks []running.Task, _ error) {
		unbound := reads(corev1.Resource("pods"))
		unbound.FieldSelector = "spec.nodeName=,status.phase=Pending"
		pods, err := r.Clients.CoreV1().Pods("").List(ctx, unbound)
		if err != nil {
			return nil, err
		}
		for _, pod := range pods.Items {
			if podlife.AwaitsScheduler(&pod, r.profiles...) {
				tasks = append(tasks, r.taskFor(&pod))
			}
		}
		return tasks, nil
	})
	// The scheduler watches everything that could make room for a pod, so its last activity is its last reason to try again.
	_, backlog.Since = r.Tap.Activity().Read()
	return backlog, err
}

func (r *Runner) taskFor(pod *corev1.Pod) running.Task {
	task := running.Task{What: fmt.Sprintf("%s has yet to place pod %s/%s", r.Name(), pod.Namespace, pod.Name), Reaction: retryTime}
	hasClaims := slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return podlife.ClaimOf(pod, v) != "" })
	verdict := podlife.Condition(pod, corev1.PodScheduled)
	if verdict == nil || verdict.Reason != corev1.PodReasonUnschedulable || pod.Status.NominatedNodeName != "" {
		// A suite's own feature gates can bring plugins that hold pods back, such as that for gangs.
		mayWait := hasClaims || len(pod.Spec.ResourceClaims) > 0 || len(r.Backing.Flags()("feature-gates")) > 0
		task.Certain, task.Reaction = verdict == nil && !mayWait, waitingTime
		return task
	}
	if v, err := version.ParseGeneric(r.kubernetes); err != nil || !v.AtLeast(version.MajorMinor(1, 33)) {
		task.Reaction += olderBackOff
	}
	if hasClaims {
		task.Reaction += claimsTime
	}
	return task
}
