package kubelet

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// The exit codes of a process that SIGKILL or SIGTERM has ended.
const killed, terminated = 137, 143

// restartsBeforeBackOff equals a Job's default backoffLimit, so that such a Job fails.
const restartsBeforeBackOff = 6

// longestJobBackOff is how long after a pod's failure the Job controller may wait to replace it.
const longestJobBackOff = 10 * time.Minute

const crashLoop = "CrashLoopBackOff"

// statusesFor returns a status for each container, keeping those that there are.
func statusesFor(containers []corev1.Container, known []corev1.ContainerStatus) (statuses []corev1.ContainerStatus) {
	for _, c := range containers {
		status := corev1.ContainerStatus{Name: c.Name, Image: c.Image}
		if i := slices.IndexFunc(known, func(s corev1.ContainerStatus) bool { return s.Name == c.Name }); i >= 0 {
			status = known[i]
		}
		statuses = append(statuses, status)
	}
	return statuses
}

func isSidecar(c corev1.Container) bool {
	return ptr.Deref(c.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways
}

func hasRun(c corev1.ContainerStatus) bool {
	return c.State.Running != nil || c.State.Terminated != nil || c.LastTerminationState.Terminated != nil
}

func keepWaiting(c *corev1.ContainerStatus, reason, message string) {
	c.State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
	c.Ready, c.Started = false, ptr.To(false)
}

// startContainer runs a container for the first time, or again.
func (s step) startContainer(c *corev1.ContainerStatus, image string) {
	if hasRun(*c) {
		c.RestartCount++
	}
	if c.State.Terminated != nil {
		c.LastTerminationState = c.State
	}
	c.Image, c.ImageID = image, fmt.Sprintf("simulated://sha256:%x", sha256.Sum256([]byte(image)))
	c.ContainerID = fmt.Sprintf("simulated://%s/%s/%d", s.pod.UID, c.Name, c.RestartCount)
	c.State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: s.now}}
	c.Ready, c.Started = !s.unready, ptr.To(true)
}

// endContainer does nothing to a container that has ended.
func (s step) endContainer(c *corev1.ContainerStatus, code int32, reason string) {
	if c.State.Terminated != nil {
		return
	}
	end := &corev1.ContainerStateTerminated{ExitCode: code, Reason: reason, ContainerID: c.ContainerID, StartedAt: s.now, FinishedAt: s.now}
	if c.State.Running != nil {
		end.StartedAt = c.State.Running.StartedAt
	}
	c.State, c.Ready, c.Started = corev1.ContainerState{Terminated: end}, false, ptr.To(false)
}

func exitReason(code int32) string {
	if code == 0 {
		return "Completed"
	}
	return "Error"
}

// exit ends the containers that run, other than sidecars.
func (s step) exit(code int32, reason string) {
	for i, c := range s.pod.Status.ContainerStatuses {
		if c.State.Running != nil {
			s.endContainer(&s.pod.Status.ContainerStatuses[i], code, reason)
		}
	}
}

func (s step) willRestart(c corev1.ContainerStatus) bool {
	policy := s.pod.Spec.RestartPolicy
	return c.State.Terminated != nil && s.pod.DeletionTimestamp == nil &&
		(policy == corev1.RestartPolicyAlways || policy == corev1.RestartPolicyOnFailure && c.State.Terminated.ExitCode != 0)
}

// advanceContainer takes one step in the life of a container that has run.
func (s step) advanceContainer(c *corev1.ContainerStatus, image string) {
	looping := s.exitCode != nil && c.RestartCount >= restartsBeforeBackOff
	switch running := c.State.Running != nil; {
	case running && s.exitCode != nil:
		s.endContainer(c, *s.exitCode, exitReason(*s.exitCode))
	case running && c.Image != image:
		s.endContainer(c, 0, exitReason(0))
		s.startContainer(c, image)
	case running:
		c.Ready = !s.unready
	case s.willRestart(*c) && looping:
		c.LastTerminationState = c.State
		keepWaiting(c, crashLoop, "back-off restarting failed container "+c.Name)
	case s.willRestart(*c), c.State.Waiting != nil && !looping:
		s.startContainer(c, image)
	}
}

// backdateForJob moves the end of a Job's failed pod into the past. The Job
// controller counts its back-off from there, and so replaces the pod at once.
func (s step) backdateForJob() {
	if owner := metav1.GetControllerOf(s.pod); owner == nil || owner.Kind != "Job" || owner.APIVersion != "batch/v1" {
		return
	}
	past := metav1.NewTime(s.now.Add(-longestJobBackOff))
	for _, c := range slices.Concat(s.pod.Status.InitContainerStatuses, s.pod.Status.ContainerStatuses) {
		c.State.Terminated.StartedAt, c.State.Terminated.FinishedAt = past, past
	}
}
