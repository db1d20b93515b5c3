package kubelet

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// setConditions derives the kubelet's conditions from the phase and the containers.
func (s step) setConditions() {
	status := &s.pod.Status
	s.setCondition(corev1.PodReadyToStartContainers, status.PodIP != "" && !hasEnded(s.pod), "", "")
	if status.Phase == corev1.PodPending && len(status.InitContainerStatuses) > 0 {
		s.setCondition(corev1.PodInitialized, false, "ContainersNotInitialized", "")
	} else {
		s.setCondition(corev1.PodInitialized, true, "", "")
	}
	reason, message := s.whyContainersAreUnready()
	containersReady := reason == ""
	podReason, podMessage := reason, message
	for _, gate := range s.pod.Spec.ReadinessGates {
		if c := s.condition(gate.ConditionType); containersReady && (c == nil || c.Status != corev1.ConditionTrue) {
			podReason, podMessage = "ReadinessGatesNotReady", fmt.Sprintf("the condition of readiness gate %q is not True", gate.ConditionType)
		}
	}
	s.setCondition(corev1.PodReady, podReason == "", podReason, podMessage)
	s.setCondition(corev1.ContainersReady, containersReady, reason, message)
	s.setCondition(corev1.PodScheduled, true, "", "")
}

func (s step) whyContainersAreUnready() (reason, message string) {
	var unready []string
	for _, c := range s.pod.Status.ContainerStatuses {
		if !c.Ready {
			unready = append(unready, c.Name)
		}
	}
	switch phase := s.pod.Status.Phase; {
	case phase == corev1.PodSucceeded:
		return "PodCompleted", ""
	case phase == corev1.PodFailed:
		return "PodFailed", ""
	case len(unready) > 0:
		return "ContainersNotReady", fmt.Sprintf("containers with unready status: %s", unready)
	}
	return "", ""
}

func (s step) condition(kind corev1.PodConditionType) *corev1.PodCondition {
	if i := slices.IndexFunc(s.pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return &s.pod.Status.Conditions[i]
	}
	return nil
}

func (s step) setCondition(kind corev1.PodConditionType, holds bool, reason, message string) {
	if s.condition(kind) == nil {
		s.pod.Status.Conditions = append(s.pod.Status.Conditions, corev1.PodCondition{Type: kind})
	}
	c, status := s.condition(kind), corev1.ConditionFalse
	if holds {
		status = corev1.ConditionTrue
	}
	if c.Status != status {
		c.Status, c.LastTransitionTime = status, s.now
	}
	c.Reason, c.Message, c.ObservedGeneration = reason, message, s.generation
}
