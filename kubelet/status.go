package kubelet

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// step works out a pod's next status. All that it needs to know of the pod's
// past is in the present status, so a Reset can put any earlier one back.
type step struct {
	pod *corev1.Pod
	// node is nil if it is gone.
	node *corev1.Node
	orders
	now        metav1.Time
	newAddress func() string
	// generation is what the status says that it has observed.
	generation int64
}

func hasEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// deletesPod reports whether all that is left to do is the pod's final deletion.
func (s step) deletesPod() bool {
	if !hasEnded(s.pod) || ptr.Deref(s.pod.DeletionGracePeriodSeconds, 1) == 0 {
		return false
	}
	return s.node == nil || s.pod.DeletionTimestamp != nil && isReady(s.node) && !s.holdTermination
}

// advance changes the pod's status as far as one write should.
func (s step) advance() {
	switch {
	case hasEnded(s.pod):
	case s.node == nil:
		s.disrupt("DeletionByPodGC", "PodGC: node no longer exists")
	case !isReady(s.node):
		if s.pod.Status.Phase == corev1.PodRunning {
			s.setCondition(corev1.PodReady, false, "NodeNotReady", "")
		}
	case s.pod.DeletionTimestamp == nil:
		s.run()
	case !s.holdTermination:
		s.fail(terminated)
	}
}

// admit fills in what a kubelet reports of every pod that it has taken on.
func (s step) admit() {
	spec, status := &s.pod.Spec, &s.pod.Status
	status.InitContainerStatuses = statusesFor(spec.InitContainers, status.InitContainerStatuses)
	status.ContainerStatuses = statusesFor(spec.Containers, status.ContainerStatuses)
	status.StartTime, status.ObservedGeneration = cmp.Or(status.StartTime, &s.now), s.generation
	if status.HostIP == "" && s.node != nil && len(s.node.Status.Addresses) > 0 {
		status.HostIP = s.node.Status.Addresses[0].Address
		status.HostIPs = []corev1.HostIP{{IP: status.HostIP}}
	}
}

func (s step) run() {
	s.admit()
	spec, status := &s.pod.Spec, &s.pod.Status
	started := slices.ContainsFunc(status.ContainerStatuses, hasRun)
	if (started || !s.holdStart) && status.PodIP == "" {
		if status.PodIP = status.HostIP; !spec.HostNetwork {
			status.PodIP = s.newAddress()
		}
		status.PodIPs = []corev1.PodIP{{IP: status.PodIP}}
	}
	if !started && (s.holdStart || s.failPull) {
		s.keepPending()
		return
	}
	for i, container := range spec.InitContainers {
		c := &status.InitContainerStatuses[i]
		if !hasRun(*c) {
			s.startContainer(c, container.Image)
		}
		if !isSidecar(container) {
			s.endContainer(c, 0, exitReason(0))
		}
		c.Ready = true
	}
	for i, container := range spec.Containers {
		if c := &status.ContainerStatuses[i]; hasRun(*c) {
			s.advanceContainer(c, container.Image)
		} else {
			s.startContainer(c, container.Image)
		}
	}
	s.conclude()
}

func (s step) keepPending() {
	spec, status := &s.pod.Spec, &s.pod.Status
	reason := "ContainerCreating"
	if len(spec.InitContainers) > 0 {
		reason = "PodInitializing"
	}
	wait := func(containers []corev1.Container, statuses []corev1.ContainerStatus, pulls func(i int) bool) {
		for i, container := range containers {
			if statuses[i].Image = container.Image; !s.holdStart && pulls(i) {
				keepWaiting(&statuses[i], "ImagePullBackOff", fmt.Sprintf("Back-off pulling image %q", container.Image))
			} else {
				keepWaiting(&statuses[i], reason, "")
			}
		}
	}
	wait(spec.InitContainers, status.InitContainerStatuses, func(i int) bool { return i == 0 })
	wait(spec.Containers, status.ContainerStatuses, func(int) bool { return len(spec.InitContainers) == 0 })
	status.Phase = corev1.PodPending
	s.setConditions()
}

// conclude derives the phase and the conditions from containers that have run.
func (s step) conclude() {
	statuses := s.pod.Status.ContainerStatuses
	switch {
	case slices.ContainsFunc(statuses, func(c corev1.ContainerStatus) bool { return c.State.Terminated == nil || s.willRestart(c) }):
		s.pod.Status.Phase = corev1.PodRunning
		s.setConditions()
	case slices.ContainsFunc(statuses, func(c corev1.ContainerStatus) bool { return c.State.Terminated.ExitCode != 0 }):
		s.end(corev1.PodFailed, 0)
	default:
		s.end(corev1.PodSucceeded, 0)
	}
}

// fail ends every container, with no restart.
func (s step) fail(code int32) {
	s.admit()
	s.end(corev1.PodFailed, code)
}

// disrupt fails a pod for a reason that is not its own.
func (s step) disrupt(reason, message string) {
	s.fail(killed)
	s.setCondition(corev1.DisruptionTarget, true, reason, message)
}

// end gives the pod its final phase, and the containers that have not ended a code.
func (s step) end(phase corev1.PodPhase, code int32) {
	status := &s.pod.Status
	for _, statuses := range [][]corev1.ContainerStatus{status.InitContainerStatuses, status.ContainerStatuses} {
		for i := range statuses {
			s.endContainer(&statuses[i], code, exitReason(code))
		}
	}
	if status.Phase = phase; phase == corev1.PodFailed {
		s.backdateForJob()
	}
	s.setConditions()
}
