package scheduler

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/steadyenv/steadyenv/internal/api/inforce"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// Probe returns when a pod has been scheduled and has run, and is gone again.
func (r *Runner) Probe(ctx context.Context) error {
	process := r.Working()
	ctx, cancel := process.Bound(ctx)
	defer cancel()
	api := r.Clients.CoreV1().Pods(inforce.Namespace)
	err := inforce.With(ctx, api, probePod(r.profiles[0]), func(pod *corev1.Pod) error {
		return poll.Until(ctx, func(ctx context.Context) error {
			now, err := api.Get(ctx, pod.Name, metav1.GetOptions{})
			if err == nil && now.Status.Phase != corev1.PodRunning {
				return fmt.Errorf("a pod is still %s, on node %q", now.Status.Phase, now.Spec.NodeName)
			}
			return err
		})
	})
	if err != nil {
		return cmp.Or(process.Died(), fmt.Errorf("%w; %s's %s", err, r.Name(), process.LastOutput()))
	}
	return nil
}

// probePod passes the strictest pod security level.
func probePod(scheduler string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: inforce.NewName()}, Spec: corev1.PodSpec{
		SchedulerName: scheduler, AutomountServiceAccountToken: ptr.To(false),
		Containers: []corev1.Container{{Name: "probe", Image: "none", SecurityContext: &corev1.SecurityContext{
			RunAsNonRoot: ptr.To(true), AllowPrivilegeEscalation: ptr.To(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		}}},
	}}
}
