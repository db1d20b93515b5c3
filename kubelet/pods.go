package kubelet

import (
	"context"
	"errors"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/control/podlife"
)

// Exit ends a pod's containers with a code from 0 to 255. Their restart policies
// decide whether they start again, or the pod succeeds or fails. It returns when
// the resulting status is stored. If the pod has only just been created, it first
// waits for the pod to be scheduled.
func (k *Kubelet) Exit(ctx context.Context, pod client.ObjectKey, code int32) error {
	return k.exit(ctx, fmt.Sprintf("ending the containers of pod %s with code %d", pod, code), pod, "", code, "")
}

// ExitContainer is [Kubelet.Exit] for one container, which may be a sidecar or an ephemeral one.
// An init container ends as soon as it starts, so it takes a [Finish] rule to fail one.
func (k *Kubelet) ExitContainer(ctx context.Context, pod client.ObjectKey, container string, code int32) error {
	if container == "" {
		return fmt.Errorf("ending a container of pod %s: its name is empty", pod)
	}
	return k.exit(ctx, fmt.Sprintf("ending container %s of pod %s with code %d", container, pod, code), pod, container, code, "")
}

// OOMKill is [Kubelet.Exit] for containers that have run out of memory.
func (k *Kubelet) OOMKill(ctx context.Context, pod client.ObjectKey) error {
	return k.exit(ctx, "killing the containers of pod "+pod.String(), pod, "", 137, "OOMKilled")
}

func (k *Kubelet) exit(ctx context.Context, what string, pod client.ObjectKey, container string, code int32, reason string) error {
	return k.do(ctx, what, func(ctx context.Context) error {
		if err := checkCode(code); err != nil {
			return err
		}
		return k.simulator().Change(ctx, pod, func(s *podlife.Step) error {
			if !s.Exit(container, code, reason) {
				return errors.New("no such container is running")
			}
			return nil
		})
	})
}

func checkCode(code int32) error {
	if code < 0 || code > 255 {
		return fmt.Errorf("an exit code is from 0 to 255, not %d", code)
	}
	return nil
}

// Evict fails a pod as a kubelet does when its node is short of memory,
// whatever the restart policy and any disruption budget say. The pod stays until it is deleted.
func (k *Kubelet) Evict(ctx context.Context, pod client.ObjectKey) error {
	return k.do(ctx, "evicting pod "+pod.String(), func(ctx context.Context) error {
		return k.simulator().Change(ctx, pod, func(s *podlife.Step) error {
			s.Evict()
			return nil
		})
	})
}

// SetReady fails or passes a running pod's readiness probes from now on.
// A pod that takes its name later is not affected.
func (k *Kubelet) SetReady(ctx context.Context, pod client.ObjectKey, ready bool) error {
	return k.do(ctx, fmt.Sprintf("setting the readiness of pod %s to %t", pod, ready), func(ctx context.Context) error { return k.simulator().SetReady(ctx, pod, ready) })
}
