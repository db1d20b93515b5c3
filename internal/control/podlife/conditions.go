package podlife

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// setConditions derives the kubelet's conditions from the phase and the containers.
func (s *Step) setConditions() {
	var incomplete, unready []string
	for _, c := range s.containers() {
		if !c.letsNextStart() {
			incomplete = append(incomplete, c.Name)
		}
		if (c.role == sidecar || c.role == regular) && !c.status.Ready {
			unready = append(unready, c.Name)
		}
	}
	s.setCondition(corev1.PodReadyToStartContainers, s.Pod.Status.PodIP != "" && !HasEnded(s.Pod), "", "")
	switch {
	case s.Pod.Status.Phase == corev1.PodSucceeded:
		s.setCondition(corev1.PodInitialized, true, "PodCompleted", "")
	case len(incomplete) == 0 || Holds(s.Pod, corev1.PodInitialized):
		s.setCondition(corev1.PodInitialized, true, "", "")
	default:
		s.setCondition(corev1.PodInitialized, false, "ContainersNotInitialized", fmt.Sprintf("containers with incomplete status: %s", incomplete))
	}

	var reason, message string
	switch {
	case s.Pod.Status.Phase == corev1.PodSucceeded:
		reason = "PodCompleted"
	case s.Pod.Status.Phase == corev1.PodFailed:
		reason = "PodFailed"
	case len(unready) > 0:
		reason, message = "ContainersNotReady", fmt.Sprintf("containers with unready status: %s", unready)
	}
	podReason, podMessage := reason, message
	for _, gate := range s.Pod.Spec.ReadinessGates {
		if reason == "" && !Holds(s.Pod, gate.ConditionType) {
			podReason, podMessage = "ReadinessGatesNotReady", fmt.Sprintf("the condition of readiness gate %q is not True", gate.ConditionType)
		}
	}
	s.setCondition(corev1.PodReady, podReason == "", podReason, podMessage)
	s.setCondition(corev1.ContainersReady, reason == "", reason, message)
	s.setCondition(corev1.PodScheduled, true, "", "")
}

// Condition returns a pod's condition of that type, or nil.
func Condition(pod *corev1.Pod, kind corev1.PodConditionType) *corev1.PodCondition {
	if i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return &pod.Status.Conditions[i]
	}
	return nil
}

// Holds reports whether a pod's condition of that type is true.
func Holds(pod *corev1.Pod, kind corev1.PodConditionType) bool {
	c := Condition(pod, kind)
	return c != nil && c.Status == corev1.ConditionTrue
}

func (s *Step) setCondition(kind corev1.PodConditionType, holds bool, reason, message string) {
	if Condition(s.Pod, kind) == nil {
		s.Pod.Status.Conditions = append(s.Pod.Status.Conditions, corev1.PodCondition{Type: kind})
	}
	c, status := Condition(s.Pod, kind), corev1.ConditionFalse
	if holds {
		status = corev1.ConditionTrue
	}
	if c.Status != status {
		c.Status, c.LastTransitionTime = status, s.Now
	}
	c.Reason, c.Message, c.ObservedGeneration = reason, message, s.Pod.Generation
}

func (s *Step) removeCondition(kind corev1.PodConditionType) {
	s.Pod.Status.Conditions = slices.DeleteFunc(s.Pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
}
