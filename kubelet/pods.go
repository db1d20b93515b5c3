package kubelet

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// Exit ends a pod's containers with a code. The pod's restart policy decides
// whether they start again, or the pod succeeds or fails. It returns when the
// resulting status is stored. If the pod has only just been created, it first
// waits for the pod to be scheduled.
func (k *Kubelet) Exit(ctx context.Context, pod client.ObjectKey, code int32) error {
	return k.change(ctx, "ending the containers of", pod, func(s step) {
		s.exit(code, exitReason(code))
		s.conclude()
	})
}

// OOMKill is [Kubelet.Exit] for containers that have run out of memory.
func (k *Kubelet) OOMKill(ctx context.Context, pod client.ObjectKey) error {
	return k.change(ctx, "killing the containers of", pod, func(s step) {
		s.exit(killed, "OOMKilled")
		s.conclude()
	})
}

// Evict fails a pod as a kubelet does when its node is short of memory,
// whatever the restart policy and any disruption budget say. The pod stays until it is deleted.
func (k *Kubelet) Evict(ctx context.Context, pod client.ObjectKey) error {
	const message = "The node was low on resource: memory."
	return k.change(ctx, "evicting", pod, func(s step) {
		s.pod.Status.Reason, s.pod.Status.Message = "Evicted", message
		s.disrupt(corev1.PodReasonTerminationByKubelet, message)
	})
}

// SetReady fails or passes a running pod's readiness probes from now on.
// A pod that takes its name later is not affected.
func (k *Kubelet) SetReady(ctx context.Context, pod client.ObjectKey, ready bool) error {
	return k.do(ctx, "setting the readiness of pod "+pod.String(), func(ctx context.Context) error {
		running, _, err := k.runningPod(ctx, pod)
		if err != nil {
			return err
		}
		k.rules.add(&activeRule{Rule: readiness{uid: running.UID, ready: ready}, selector: labels.Everything()})
		return k.updatePod(ctx, pod)
	})
}

// change stores one change to a running pod, and then all that follows from it.
func (k *Kubelet) change(ctx context.Context, verb string, key client.ObjectKey, change func(step)) error {
	return k.do(ctx, verb+" pod "+key.String(), func(ctx context.Context) error {
		err := untilNoConflict(ctx, func() error {
			pod, node, err := k.runningPod(ctx, key)
			if err == nil {
				_, err = k.write(ctx, pod, node, change)
			}
			return err
		})
		if err != nil {
			return err
		}
		return k.updatePod(ctx, key)
	})
}

// runningPod waits for the scheduler's verdict, and says why if the pod then does not run.
func (k *Kubelet) runningPod(ctx context.Context, key client.ObjectKey) (pod *corev1.Pod, node *corev1.Node, err error) {
	err = poll.Until(ctx, func(ctx context.Context) (err error) {
		if pod, node, err = k.read(ctx, key); err != nil || pod.Spec.NodeName != "" {
			return poll.Final(err)
		}
		if verdict := (step{pod: pod}).condition(corev1.PodScheduled); verdict != nil {
			return poll.Final(fmt.Errorf("it has not been scheduled: %s", verdict.Message))
		}
		return errors.New("it has not been scheduled")
	})
	if err == nil {
		err = k.updatePod(ctx, key)
	}
	if err == nil {
		pod, node, err = k.read(ctx, key)
	}
	switch {
	case err != nil:
	case node == nil || !isSimulated(node):
		err = fmt.Errorf("its node %s is not simulated", pod.Spec.NodeName)
	case !isReady(node):
		err = fmt.Errorf("its node %s is not ready", node.Name)
	case hasEnded(pod) || !slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.State.Running != nil }):
		err = fmt.Errorf("none of its containers is running; its phase is %s", pod.Status.Phase)
	}
	return pod, node, err
}
