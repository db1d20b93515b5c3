package podlife

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// The exit codes of a process that SIGKILL or SIGTERM has ended.
const killed, terminated = 137, 143

// restartsBeforeBackOff equals a Job's default backoffLimit, so that such a Job fails.
const restartsBeforeBackOff = 6

// role is a container's part in its pod.
type role int

const (
	initial   role = iota // an init container that runs to its end
	sidecar               // an init container that goes on running
	regular               // one of spec.containers
	ephemeral             // one of spec.ephemeralContainers
)

// container is a container's spec, with its status in the pod.
type container struct {
	*corev1.Container
	status *corev1.ContainerStatus
	role   role
}

// containers returns those that have a status, in the order in which they start.
func (s *Step) containers() (all []container) {
	add := func(specs []corev1.Container, statuses []corev1.ContainerStatus, r role) {
		for i := range specs {
			c := container{&specs[i], statusOf(statuses, specs[i].Name), r}
			if r == initial && ptr.Deref(c.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways {
				c.role = sidecar
			}
			if c.status != nil {
				all = append(all, c)
			}
		}
	}
	add(s.Pod.Spec.InitContainers, s.Pod.Status.InitContainerStatuses, initial)
	add(s.Pod.Spec.Containers, s.Pod.Status.ContainerStatuses, regular)
	add(ephemeralContainers(s.Pod), s.Pod.Status.EphemeralContainerStatuses, ephemeral)
	return all
}

func ephemeralContainers(pod *corev1.Pod) (specs []corev1.Container) {
	for _, c := range pod.Spec.EphemeralContainers {
		specs = append(specs, corev1.Container(c.EphemeralContainerCommon))
	}
	return specs
}

// HasContainer reports whether any container of a pod, of any kind, matches.
func HasContainer(pod *corev1.Pod, matches func(corev1.Container) bool) bool {
	return slices.ContainsFunc(pod.Spec.Containers, matches) || slices.ContainsFunc(pod.Spec.InitContainers, matches) || slices.ContainsFunc(ephemeralContainers(pod), matches)
}

// ContainerStatus returns the status of a pod's container of any kind, or nil.
func ContainerStatus(pod *corev1.Pod, name string) *corev1.ContainerStatus {
	return cmp.Or(statusOf(pod.Status.ContainerStatuses, name), statusOf(pod.Status.InitContainerStatuses, name), statusOf(pod.Status.EphemeralContainerStatuses, name))
}

func statusOf(statuses []corev1.ContainerStatus, name string) *corev1.ContainerStatus {
	if i := slices.IndexFunc(statuses, func(c corev1.ContainerStatus) bool { return c.Name == name }); i >= 0 {
		return &statuses[i]
	}
	return nil
}

// statusesFor returns a status for each container, keeping those that there are.
func (s *Step) statusesFor(specs []corev1.Container, known []corev1.ContainerStatus) (statuses []corev1.ContainerStatus) {
	for i, spec := range specs {
		c := container{Container: &specs[i], status: statusOf(known, spec.Name)}
		if c.status == nil {
			c.status = &corev1.ContainerStatus{Name: spec.Name, VolumeMounts: mountsOf(spec)}
			c.wait(s.creating(), "")
		}
		statuses = append(statuses, *c.status)
	}
	return statuses
}

func sortedByName(statuses []corev1.ContainerStatus) []corev1.ContainerStatus {
	slices.SortFunc(statuses, func(a, b corev1.ContainerStatus) int { return cmp.Compare(a.Name, b.Name) })
	return statuses
}

func mountsOf(spec corev1.Container) (mounts []corev1.VolumeMountStatus) {
	for _, m := range spec.VolumeMounts {
		mount := corev1.VolumeMountStatus{Name: m.Name, MountPath: m.MountPath, ReadOnly: m.ReadOnly}
		if m.ReadOnly {
			mount.RecursiveReadOnly = ptr.To(corev1.RecursiveReadOnlyEnabled)
			if ptr.Deref(m.RecursiveReadOnly, corev1.RecursiveReadOnlyDisabled) == corev1.RecursiveReadOnlyDisabled {
				mount.RecursiveReadOnly = ptr.To(corev1.RecursiveReadOnlyDisabled)
			}
		}
		mounts = append(mounts, mount)
	}
	return mounts
}

// creating is the reason for which a container waits while nothing is wrong with it.
func (s *Step) creating() string {
	if len(s.Pod.Spec.InitContainers) > 0 {
		return "PodInitializing"
	}
	return "ContainerCreating"
}

func (c container) hasRun() bool { return c.status.ContainerID != "" || c.status.State.Running != nil }

// letsNextStart reports whether the containers after this one may start.
func (c container) letsNextStart() bool {
	switch state := c.status.State; c.role {
	case initial:
		return state.Terminated != nil && state.Terminated.ExitCode == 0
	case sidecar:
		return c.hasRun() && (state.Waiting == nil || state.Waiting.Reason != restartingAll)
	}
	return true
}

// advanceContainer takes one step in a container's life, which is the same for
// every role: it waits, runs, ends, and then stays so or waits again.
func (s *Step) advanceContainer(c container, inTurn bool) {
	exit := s.orderFor(c, Exit, Complete)
	switch state := c.status.State; {
	case state.Running != nil && exit != nil:
		s.stop(c, exit.Code, exitReason(exit.Code), exit.Text)
	case state.Running != nil && (c.status.Image != c.Image || s.restartsToResize(c)):
		s.stop(c, 0, exitReason(0), "")
		s.start(c)
	case state.Running != nil:
		s.probe(c)
	case state.Terminated != nil && s.actionAfter(c, state.Terminated.ExitCode) == stay:
	case inTurn:
		s.start(c)
	case !c.hasRun():
		c.wait(s.creating(), "")
	}
}

// start runs a container for the first time or again, or says what keeps it waiting.
func (s *Step) start(c container) {
	if reason, message := s.obstacle(c); reason != "" {
		s.warnIfNew(c, reason, message)
		c.wait(reason, message)
		return
	}
	c.wait("", "")
	if c.hasRun() {
		c.status.RestartCount++
	}
	c.status.Image, c.status.ImageID = c.Image, fmt.Sprintf("simulated://sha256:%x", sha256.Sum256([]byte(c.Image)))
	c.status.ContainerID = fmt.Sprintf("simulated://%s/%s/%d", s.Pod.UID, c.Name, c.status.RestartCount)
	c.status.State, c.status.Started = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: s.Now}}, ptr.To(true)
	if c.Lifecycle != nil {
		c.status.StopSignal = c.Lifecycle.StopSignal
	}
	s.probe(c)
	if c.role == initial {
		exit := cmp.Or(s.orderFor(c, Exit), &Order{})
		s.stop(c, exit.Code, exitReason(exit.Code), exit.Text)
	}
}

// warnIfNew adds a warning, unless the message is empty or the container already waits with it.
func (s *Step) warnIfNew(c container, reason, message string) {
	if known := c.status.State.Waiting; message != "" && (known == nil || known.Message != message) {
		s.Warnings = append(s.Warnings, Warning{reason, message})
	}
}

// obstacle returns why a container cannot start, or nothing.
func (s *Step) obstacle(c container) (reason, message string) {
	pullFails := (!c.hasRun() || c.status.Image != c.Image) && s.orderFor(c, FailPull) != nil
	exit := s.orderFor(c, Exit)
	switch {
	case !c.hasRun() && s.orderFor(c, HoldStart) != nil:
		return s.creating(), ""
	case pullFails && c.ImagePullPolicy == corev1.PullNever:
		return "ErrImageNeverPull", fmt.Sprintf("Container image %q is not present with pull policy of Never", c.Image)
	case pullFails:
		return "ImagePullBackOff", fmt.Sprintf("Back-off pulling image %q", c.Image)
	case exit != nil && c.status.RestartCount >= restartsBeforeBackOff && s.actionAfter(c, exit.Code) != stay:
		return "CrashLoopBackOff", "back-off restarting failed container " + c.Name
	}
	if fault := cmp.Or(s.missingForContainer(c), s.forbiddenRoot(c)); fault != "" {
		return "CreateContainerConfigError", fault
	}
	return "", ""
}

func (s *Step) forbiddenRoot(c container) string {
	own, pods := cmp.Or(c.SecurityContext, &corev1.SecurityContext{}), cmp.Or(s.Pod.Spec.SecurityContext, &corev1.PodSecurityContext{})
	if ptr.Deref(cmp.Or(own.RunAsNonRoot, pods.RunAsNonRoot), false) && ptr.Deref(cmp.Or(own.RunAsUser, pods.RunAsUser), 1) == 0 {
		return "container's runAsUser breaks non-root policy"
	}
	return ""
}

// probe updates what may change while a container runs.
func (s *Step) probe(c container) {
	if c.role == ephemeral {
		return
	}
	order := s.orderFor(c, Unready, Ready)
	c.status.Ready = order == nil || order.Effect == Ready
	if c.status.Resources == nil || Condition(s.Pod, corev1.PodResizePending) == nil {
		c.status.Resources, c.status.AllocatedResources = c.Resources.DeepCopy(), c.Resources.Requests.DeepCopy()
	}
}

func (c container) wait(reason, message string) {
	if c.status.State.Terminated != nil {
		c.status.LastTerminationState = c.status.State
	}
	if !c.hasRun() {
		c.status.Image = c.Image
	}
	c.status.State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
	c.status.Ready, c.status.Started = false, ptr.To(false)
}

// stop ends a container that runs.
func (s *Step) stop(c container, code int32, reason, message string) {
	if log := s.orderFor(c, Log); message == "" && code != 0 && log != nil && c.TerminationMessagePolicy == corev1.TerminationMessageFallbackToLogsOnError {
		message = log.Text[max(0, len(log.Text)-longestLogAsMessage):]
	}
	c.status.State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		ExitCode: code, Reason: reason, Message: strings.ToValidUTF8(message, ""), ContainerID: c.status.ContainerID, StartedAt: c.status.State.Running.StartedAt, FinishedAt: s.Now,
	}}
	c.status.Ready, c.status.Started = c.role == initial && code == 0, ptr.To(false)
}

// longestLogAsMessage is how many bytes from the end of its log become a container's termination message.
const longestLogAsMessage = 2048

func exitReason(code int32) string {
	if code == 0 {
		return "Completed"
	}
	return "Error"
}
