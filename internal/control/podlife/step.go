// Package podlife works out the statuses that a kubelet would give a pod. It
// talks to no server, and keeps no memory: all that it needs to know of a pod's
// past is in the present status, so a Reset can put any earlier one back.
package podlife

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// Surroundings is the rest of the cluster. A step asks only for what it needs.
type Surroundings interface {
	// Keys reports whether an object in the pod's namespace can be used, and returns the keys of its data.
	Keys(kind Kind, name string) (keys []string, exists bool)
	// PodsOnNode returns all pods that are bound to the pod's node.
	PodsOnNode() []corev1.Pod
	// NewAddress returns an address that no other pod has.
	NewAddress() string
}

// Step changes a pod's status in place, as far as one write should.
type Step struct {
	Pod *corev1.Pod
	// Node is nil if the pod has none, or if it is gone.
	Node *corev1.Node
	// Orders are those of the rules. The pod's annotations add to them.
	Orders       []Order
	Now          metav1.Time
	Surroundings Surroundings
	// EnforcesTaints has the step stand in for the taint controller.
	EnforcesTaints bool

	// Expelled is set if the pod is to be deleted gracefully, once it has this status.
	Expelled bool
	// Blocked is set if the pod waits for a change in its surroundings.
	Blocked bool
	// Warnings are the events that go with the new status.
	Warnings []Warning
}

// Warning is an event about a pod.
type Warning struct{ Reason, Message string }

// HasEnded reports whether a pod's phase is final.
func HasEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// NodeIsReady reports whether a node's condition Ready is true.
func NodeIsReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// Deadline returns when a pod's activeDeadlineSeconds run out, if they are running.
func Deadline(pod *corev1.Pod) (_ time.Time, running bool) {
	if pod.Spec.ActiveDeadlineSeconds == nil || pod.Status.StartTime == nil || HasEnded(pod) {
		return time.Time{}, false
	}
	return pod.Status.StartTime.Add(time.Duration(*pod.Spec.ActiveDeadlineSeconds) * time.Second), true
}

// DeletesPod reports whether all that is left to do is the pod's final deletion.
func (s *Step) DeletesPod() bool {
	if !HasEnded(s.Pod) || ptr.Deref(s.Pod.DeletionGracePeriodSeconds, 1) == 0 {
		return false
	}
	return s.Node == nil || s.Pod.DeletionTimestamp != nil && NodeIsReady(s.Node) && !s.ordered(HoldTermination)
}

// Advance does what happens to the pod by itself. A pod without a node must have been deleted.
func (s *Step) Advance() {
	deadline, hasDeadline := Deadline(s.Pod)
	switch {
	case HasEnded(s.Pod):
	case s.Pod.Spec.NodeName == "":
		s.failUnadmitted()
	case s.Node == nil:
		s.disrupt("DeletionByPodGC", "PodGC: node no longer exists")
	case s.EnforcesTaints && s.Pod.Status.Phase == corev1.PodRunning && s.Pod.DeletionTimestamp == nil && MustLeave(s.Pod, s.Node):
		s.setCondition(corev1.DisruptionTarget, true, "DeletionByTaintManager", "Taint manager: deleting due to NoExecute taint")
		s.Expelled = true
	case !NodeIsReady(s.Node):
		if s.Pod.Status.Phase == corev1.PodRunning {
			s.setCondition(corev1.PodReady, false, "NodeNotReady", "")
		}
	case s.Pod.DeletionTimestamp != nil:
		if !s.ordered(HoldTermination) {
			s.end(corev1.PodFailed, terminated)
		}
	case hasDeadline && !s.Now.Time.Before(deadline):
		s.Pod.Status.Reason, s.Pod.Status.Message = "DeadlineExceeded", "Pod was active on the node longer than the specified deadline"
		s.end(corev1.PodFailed, terminated)
	default:
		s.run()
	}
}

// Exit ends the running container of that name, or without a name all of spec.containers that run.
// It reports whether there was one.
func (s *Step) Exit(name string, code int32, reason string) (ended bool) {
	s.obeyAnnotations()
	for _, c := range s.containers() {
		if c.status.State.Running != nil && (c.Name == name || name == "" && c.role == regular) {
			s.stop(c, code, cmp.Or(reason, exitReason(code)), "")
			ended = true
		}
	}
	if ended {
		s.conclude()
	}
	return ended
}

// Evict fails the pod as a kubelet does that is short of memory.
func (s *Step) Evict() {
	const message = "The node was low on resource: memory."
	s.Pod.Status.Reason, s.Pod.Status.Message = "Evicted", message
	s.disrupt(corev1.PodReasonTerminationByKubelet, message)
}

func (s *Step) run() {
	if s.Pod.Status.StartTime == nil {
		if refusal := s.admission(); refusal != nil {
			s.Pod.Status.Reason, s.Pod.Status.Message, s.Pod.Status.StartTime = refusal.Reason, "Pod was rejected: "+refusal.Message, &s.Now
			s.Warnings = append(s.Warnings, *refusal)
			s.failUnadmitted()
			return
		}
	}
	s.takeOn()
	if s.obeyAnnotations() && s.makeSandbox() && !s.restartAll() {
		s.resize()
		inTurn := true
		for _, c := range s.containers() {
			s.advanceContainer(c, inTurn || c.role == ephemeral)
			inTurn = inTurn && c.letsNextStart()
		}
	}
	s.conclude()
}

// takeOn fills in what a kubelet reports of every pod that it has admitted.
func (s *Step) takeOn() {
	spec, status := &s.Pod.Spec, &s.Pod.Status
	status.InitContainerStatuses = s.statusesFor(spec.InitContainers, status.InitContainerStatuses)
	status.ContainerStatuses = sortedByName(s.statusesFor(spec.Containers, status.ContainerStatuses))
	status.EphemeralContainerStatuses = sortedByName(s.statusesFor(ephemeralContainers(s.Pod), status.EphemeralContainerStatuses))
	status.StartTime, status.ObservedGeneration = cmp.Or(status.StartTime, &s.Now), s.Pod.Generation
	if status.HostIP == "" && s.Node != nil && len(s.Node.Status.Addresses) > 0 {
		status.HostIP = s.Node.Status.Addresses[0].Address
		status.HostIPs = []corev1.HostIP{{IP: status.HostIP}}
	}
}

// makeSandbox mounts the pod's volumes and gives it an address, and reports whether it has both.
func (s *Step) makeSandbox() bool {
	status := &s.Pod.Status
	if status.PodIP != "" {
		return true
	}
	held := slices.ContainsFunc(s.Orders, func(o Order) bool { return o.Effect == HoldStart && o.Container == "" })
	missing := ""
	if !held {
		missing = s.missingForPod()
	}
	if held || missing != "" {
		s.warnIfNew(s.containers()[0], "FailedMount", missing)
		for _, c := range s.containers() {
			c.wait(s.creating(), missing)
		}
		return false
	}
	status.PodIP = status.HostIP
	if !s.Pod.Spec.HostNetwork {
		status.PodIP = s.Surroundings.NewAddress()
	}
	status.PodIPs = []corev1.PodIP{{IP: status.PodIP}}
	return true
}

// conclude derives the phase and the conditions from the containers.
func (s *Step) conclude() {
	var unstarted, goesOn, failed bool
	for _, c := range s.containers() {
		end := c.status.State.Terminated
		over := end != nil && s.actionAfter(c, end.ExitCode) == stay
		if c.role == initial && over && end.ExitCode != 0 {
			s.end(corev1.PodFailed, 0)
			return
		}
		if c.role == regular {
			unstarted, goesOn, failed = unstarted || !c.hasRun(), goesOn || !over, failed || over && end.ExitCode != 0
		}
	}
	switch {
	case unstarted:
		s.Pod.Status.Phase = corev1.PodPending
		s.setConditions()
	case goesOn:
		s.Pod.Status.Phase = corev1.PodRunning
		s.setConditions()
	case failed:
		s.end(corev1.PodFailed, 0)
	default:
		s.end(corev1.PodSucceeded, 0)
	}
}

// disrupt fails a pod for a reason that is not its own.
func (s *Step) disrupt(reason, message string) {
	s.end(corev1.PodFailed, killed)
	s.setCondition(corev1.DisruptionTarget, true, reason, message)
}

// end gives the pod its final phase, and the containers that still run a code.
func (s *Step) end(phase corev1.PodPhase, code int32) {
	s.takeOn()
	inTurn := true
	for _, c := range s.containers() {
		passed := c.letsNextStart()
		switch state := &c.status.State; {
		case state.Running != nil:
			s.stop(c, code, exitReason(code), "")
		case state.Terminated != nil:
		case c.hasRun():
			*state = *c.status.LastTerminationState.DeepCopy()
		case inTurn:
			*state = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
				ExitCode: killed, Reason: "ContainerStatusUnknown", Message: "The container could not be located when the pod was terminated",
			}}
		}
		inTurn = inTurn && passed
	}
	s.Pod.Status.Phase = phase
	s.removeCondition(corev1.PodResizePending)
	s.setConditions()
	s.backdateForJob()
}

// failUnadmitted fails a pod that no kubelet has taken on, and that so has no containers.
func (s *Step) failUnadmitted() {
	s.Pod.Status.Phase, s.Pod.Status.ObservedGeneration = corev1.PodFailed, s.Pod.Generation
	s.backdateForJob()
}

// longestJobBackOff is how long after a pod's failure the Job controller may wait to replace it.
const longestJobBackOff = 10 * time.Minute

// backdateForJob moves the end of a Job's failed pod into the past. The Job
// controller counts its back-off from there, and so replaces the pod at once.
func (s *Step) backdateForJob() {
	owner := metav1.GetControllerOfNoCopy(s.Pod)
	if s.Pod.Status.Phase != corev1.PodFailed || owner == nil || owner.Kind != "Job" || owner.APIVersion != "batch/v1" {
		return
	}
	past := metav1.NewTime(s.Now.Add(-longestJobBackOff))
	for _, c := range s.containers() {
		if end := c.status.State.Terminated; end != nil && !end.FinishedAt.IsZero() {
			end.StartedAt, end.FinishedAt = past, past
		}
	}
	// The Job controller takes the time from this condition if a container has never run.
	s.setCondition(corev1.PodReady, false, "PodFailed", "")
	Condition(s.Pod, corev1.PodReady).LastTransitionTime = past
}
