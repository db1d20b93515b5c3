package podlife

import (
	"math/rand/v2"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

func oneOf[T any](random *rand.Rand, values ...T) T { return values[random.IntN(len(values))] }

// Whatever is done to a pod, it comes to rest, and each status on the way fits together and may follow the one before.
func TestEveryPodComesToRest(t *testing.T) {
	g, random := NewWithT(t), rand.New(rand.NewPCG(1, 2))
	sometimes := func() bool { return random.IntN(4) == 0 }
	for range 1000 {
		names := append([]string{"init", "side", "init2"}[:random.IntN(4)], []string{"b", "a"}[:1+random.IntN(2)]...)
		w, pod := newWorld(), podOf(oneOf(random, always, onFailure, never), names...)
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Controller: ptr.To(sometimes())}}
		first, restartsAll := &pod.Spec.Containers[0], false
		if sometimes() {
			first.RestartPolicy = ptr.To(oneOf(random, corev1.ContainerRestartPolicyAlways, corev1.ContainerRestartPolicyNever))
			first.RestartPolicyRules = ruleFor(1, oneOf(random, corev1.ContainerRestartRuleActionRestart, corev1.ContainerRestartRuleActionRestartAllContainers))
			restartsAll = first.RestartPolicyRules[0].Action == corev1.ContainerRestartRuleActionRestartAllContainers
		}
		for range 6 {
			var orders []Order
			for range random.IntN(3) {
				order := Order{Effect: oneOf(random, HoldStart, HoldTermination, Unready, FailPull, Exit, Exit, Complete), Container: oneOf(random, "", oneOf(random, names...))}
				if order.Effect == Exit {
					order.Code = random.Int32N(3)
				}
				orders = append(orders, order)
			}
			w.node.Status.Conditions[0].Status = oneOf(random, corev1.ConditionFalse, corev1.ConditionTrue, corev1.ConditionTrue, corev1.ConditionTrue)
			if random.IntN(16) == 0 {
				pod.DeletionTimestamp = &w.now
			}
			statuses := w.rest(pod, orders...)
			for i, status := range statuses[1:] {
				before, after := &Step{Pod: &corev1.Pod{Spec: pod.Spec, Status: *statuses[i]}}, &Step{Pod: &corev1.Pod{Spec: pod.Spec, Status: *status}}
				if fault := faultOf(before, after, restartsAll); fault != "" {
					g.Expect(fault).To(BeEmpty(), "under %+v, from %s to %s", orders, summary(before.Pod), summary(after.Pod))
				}
			}
		}
	}
}

func faultOf(before, after *Step, restartsAll bool) string {
	if HasEnded(before.Pod) {
		return "a final phase is not final"
	}
	if before.Pod.Status.Phase == corev1.PodRunning && after.Pod.Status.Phase == corev1.PodPending {
		return "it is pending again"
	}
	for _, c := range after.containers() {
		state, old := c.status.State, ptr.Deref(ContainerStatus(before.Pod, c.Name), corev1.ContainerStatus{})
		mayRestart := c.RestartPolicy != nil || after.Pod.Spec.RestartPolicy != never || restartsAll
		switch {
		case (state.Waiting != nil) == (state.Running != nil || state.Terminated != nil), state.Running != nil && state.Terminated != nil:
			return c.Name + " is not in exactly one state"
		case Holds(after.Pod, corev1.PodReady) && c.role != initial && (!c.status.Ready || state.Running == nil):
			return "it is ready without " + c.Name
		case HasEnded(after.Pod) && state.Terminated == nil && c.hasRun():
			return "it has ended before " + c.Name
		case after.Pod.Status.Phase == corev1.PodSucceeded && c.role != sidecar && state.Terminated.ExitCode != 0:
			return "it has succeeded without " + c.Name
		case c.role == regular && c.hasRun() && !Holds(after.Pod, corev1.PodInitialized):
			return c.Name + " has run before the init containers"
		case c.status.RestartCount < old.RestartCount, c.status.RestartCount > 0 && !mayRestart:
			return c.Name + " has a wrong count of restarts"
		case c.status.RestartCount > 0 && c.status.LastTerminationState.Terminated == nil:
			return c.Name + " has restarted without an end"
		case old.State.Terminated != nil && state.Terminated == nil && !restartsAll && before.actionAfter(c, old.State.Terminated.ExitCode) == stay:
			return "the API server would refuse the restart of " + c.Name
		}
	}
	return ""
}
