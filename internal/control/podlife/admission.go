package podlife

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// admission returns why the node rejects the pod, or nil.
func (s *Step) admission() *Warning {
	if os := s.Pod.Spec.OS; os != nil && string(os.Name) != s.Node.Labels[corev1.LabelOSStable] {
		return &Warning{"PodOSNotSupported", "Failed to admit pod as the OS field doesn't match node OS"}
	}
	if hasItsPlace(s.Pod) {
		return nil
	}
	// Older pods get their room first, so that the result does not depend on the order in which the kubelet looks at them.
	var placed, earlier []*corev1.Pod
	for _, other := range s.neighbours() {
		if hasItsPlace(other) {
			placed = append(placed, other)
		} else if byAge(other, s.Pod) < 0 {
			earlier = append(earlier, other)
		}
	}
	slices.SortFunc(earlier, byAge)
	for _, other := range earlier {
		if misfit(other, s.Node, placed) == nil {
			placed = append(placed, other)
		}
	}
	return misfit(s.Pod, s.Node, placed)
}

// AwaitsScheduler reports whether a pod is for one of some schedulers to place now.
func AwaitsScheduler(pod *corev1.Pod, names ...string) bool {
	spec := pod.Spec
	return spec.NodeName == "" && pod.DeletionTimestamp == nil && len(spec.SchedulingGates) == 0 && slices.Contains(names, spec.SchedulerName)
}

// hasItsPlace reports whether the kubelet or the default scheduler has found that a pod fits its node.
func hasItsPlace(pod *corev1.Pod) bool {
	return pod.Status.StartTime != nil || pod.Spec.SchedulerName == corev1.DefaultSchedulerName && Condition(pod, corev1.PodScheduled) != nil
}

// byAge orders pods by their creation, and those of the same second by their resource versions, which are numbers.
func byAge(a, b *corev1.Pod) int {
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), len(a.ResourceVersion)-len(b.ResourceVersion), strings.Compare(a.ResourceVersion, b.ResourceVersion))
}

// neighbours returns the other pods that take up room on the node.
func (s *Step) neighbours() (pods []*corev1.Pod) {
	for _, pod := range s.Surroundings.PodsOnNode() {
		if pod.UID != s.Pod.UID && !HasEnded(&pod) {
			pods = append(pods, &pod)
		}
	}
	return pods
}

func misfit(pod *corev1.Pod, node *corev1.Node, others []*corev1.Pod) *Warning {
	if short, message := shortage(pod, node, others); short != "" {
		return &Warning{"OutOf" + string(short), message}
	}
	if matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node); !matches { // a term that cannot be parsed matches no node
		return &Warning{"NodeAffinity", "Predicate NodeAffinity failed: node(s) didn't match Pod's node affinity/selector"}
	}
	if slices.ContainsFunc(others, func(other *corev1.Pod) bool { return sharesHostPort(pod, other) }) {
		return &Warning{"NodePorts", "Predicate NodePorts failed: node(s) didn't have free ports for the requested pod ports"}
	}
	if MustLeave(pod, node) {
		return &Warning{"TaintToleration", "Predicate TaintToleration failed: node(s) had taints that the pod didn't tolerate"}
	}
	return nil
}

// shortage returns a resource of which the node has too little left for the pod, or "".
func shortage(pod *corev1.Pod, node *corev1.Node, others []*corev1.Pod) (_ corev1.ResourceName, message string) {
	used := corev1.ResourceList{}
	for _, other := range others {
		for name, amount := range requests(other, true) {
			amount.Add(used[name])
			used[name] = amount
		}
	}
	wanted := requests(pod, false)
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		want, taken := wanted[name], used[name]
		capacity, known := node.Status.Allocatable[name]
		left := capacity.DeepCopy()
		left.Sub(taken)
		// A kubelet passes over the extended resources that its node does not have.
		if !want.IsZero() && want.Cmp(left) > 0 && (known || !strings.Contains(string(name), "/")) {
			return name, fmt.Sprintf("Node didn't have enough resource: %s, requested: %s, used: %s, capacity: %s", name, &want, &taken, &capacity)
		}
	}
	return "", ""
}

// requests returns what a pod asks for, or what it has been given so far.
func requests(pod *corev1.Pod, given bool) corev1.ResourceList {
	if given && Condition(pod, corev1.PodResizePending) != nil {
		pod = pod.DeepCopy()
		for _, c := range (&Step{Pod: pod}).containers() {
			c.Resources = *cmp.Or(c.status.Resources, &c.Resources)
		}
	}
	all := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	all[corev1.ResourcePods] = *resource.NewQuantity(1, resource.DecimalSI)
	return all
}

func sharesHostPort(a, b *corev1.Pod) bool {
	everywhere := func(ip string) bool { return ip == "" || ip == "0.0.0.0" }
	anyPort := func(pod *corev1.Pod, matches func(corev1.ContainerPort) bool) bool {
		return HasContainer(pod, func(c corev1.Container) bool { return slices.ContainsFunc(c.Ports, matches) })
	}
	return anyPort(a, func(p corev1.ContainerPort) bool {
		return p.HostPort != 0 && anyPort(b, func(q corev1.ContainerPort) bool {
			return p.HostPort == q.HostPort && p.Protocol == q.Protocol && (p.HostIP == q.HostIP || everywhere(p.HostIP) || everywhere(q.HostIP))
		})
	})
}

// MustLeave reports whether a node has a NoExecute taint that the pod does not tolerate at all.
// A toleration that compares numbers is taken to hold.
func MustLeave(pod *corev1.Pod, node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Effect == corev1.TaintEffectNoExecute && !slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
			return (t.Effect == "" || t.Effect == taint.Effect) && (t.Key == "" || t.Key == taint.Key) &&
				(cmp.Or(t.Operator, corev1.TolerationOpEqual) != corev1.TolerationOpEqual || t.Value == taint.Value)
		})
	})
}
