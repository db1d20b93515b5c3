package podlife

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// action is what follows a container's exit.
type action = corev1.ContainerRestartRuleAction

const stay action = ""

const restartingAll = "RestartingAllContainers"

// actionAfter returns what follows a container's exit. The container's rules decide first, then its own policy, and then the pod's.
func (s *Step) actionAfter(c container, code int32) action {
	for _, rule := range c.RestartPolicyRules {
		if codes := rule.ExitCodes; codes != nil && slices.Contains(codes.Values, code) == (codes.Operator == corev1.ContainerRestartRuleOnExitCodesOpIn) {
			if c.role == initial && code == 0 {
				break
			}
			return rule.Action
		}
	}
	policy := s.Pod.Spec.RestartPolicy
	if c.RestartPolicy != nil {
		policy = corev1.RestartPolicy(*c.RestartPolicy)
	}
	if c.role == ephemeral || policy == corev1.RestartPolicyNever || code == 0 && (c.role == initial || policy == corev1.RestartPolicyOnFailure) {
		return stay
	}
	return corev1.ContainerRestartRuleActionRestart
}

// restartAll takes the pod back to before its first init container, if a
// container has exited whose rule says so. It reports whether it did.
func (s *Step) restartAll() bool {
	all := s.containers()
	due := slices.ContainsFunc(all, func(c container) bool {
		end := c.status.State.Terminated
		return end != nil && s.actionAfter(c, end.ExitCode) == corev1.ContainerRestartRuleActionRestartAllContainers
	})
	if !due {
		if Condition(s.Pod, corev1.AllContainersRestarting) != nil {
			s.setCondition(corev1.AllContainersRestarting, false, "", "")
		}
		return false
	}
	const message = "The container is removed because RestartAllContainers in place"
	for _, c := range all {
		if c.role == ephemeral || !c.hasRun() {
			continue
		}
		if c.status.State.Running != nil {
			s.stop(c, killed, restartingAll, message)
		}
		c.wait(restartingAll, message)
	}
	s.setCondition(corev1.AllContainersRestarting, true, "RestartAllContainersStarted", "container exited with restart policy rule")
	return true
}
