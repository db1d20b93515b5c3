package podlife

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
)

// resize decides whether the node has room for the pod's new resources. Unless
// the resize is left pending, each running container then takes on its own.
func (s *Step) resize() {
	spec, status := &s.Pod.Spec, &s.Pod.Status
	changed := status.Resources != nil && !equality.Semantic.DeepEqual(status.Resources, spec.Resources) || slices.ContainsFunc(s.containers(), container.isResized)
	if changed {
		if short, message := shortage(s.Pod, s.Node, nil); short != "" {
			s.setCondition(corev1.PodResizePending, true, corev1.PodReasonInfeasible, message)
			return
		}
		if short, message := shortage(s.Pod, s.Node, s.neighbours()); short != "" {
			s.setCondition(corev1.PodResizePending, true, corev1.PodReasonDeferred, message)
			s.Blocked = true
			return
		}
	}
	s.removeCondition(corev1.PodResizePending)
	if spec.Resources != nil {
		status.Resources, status.AllocatedResources = spec.Resources.DeepCopy(), spec.Resources.Requests.DeepCopy()
	}
}

func (c container) isResized() bool {
	return c.status.State.Running != nil && c.status.Resources != nil && !equality.Semantic.DeepEqual(*c.status.Resources, c.Resources)
}

// restartsToResize reports whether a resource has changed whose resize policy asks for a restart.
func (s *Step) restartsToResize(c container) bool {
	return c.isResized() && Condition(s.Pod, corev1.PodResizePending) == nil && slices.ContainsFunc(c.ResizePolicy, func(p corev1.ContainerResizePolicy) bool {
		old, name := c.status.Resources, p.ResourceName
		return p.RestartPolicy == corev1.RestartContainer && (!old.Requests[name].Equal(c.Resources.Requests[name]) || !old.Limits[name].Equal(c.Resources.Limits[name]))
	})
}
