package podlife

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// world is a node and the objects around a pod.
type world struct {
	node    *corev1.Node
	objects map[string][]string // the keys of each, by "kind name"
	pods    []corev1.Pod
	now     metav1.Time
}

func newWorld() *world {
	return &world{now: metav1.Unix(1e9, 0), objects: map[string][]string{}, node: &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "node", Labels: map[string]string{corev1.LabelOSStable: "linux"}},
		Status: corev1.NodeStatus{
			Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			Allocatable: corev1.ResourceList{"cpu": resource.MustParse("4"), "pods": resource.MustParse("10")},
		},
	}}
}

func (w *world) Keys(kind Kind, name string) ([]string, bool) {
	keys, exists := w.objects[fmt.Sprint(kind, " ", name)]
	return keys, exists
}
func (w *world) PodsOnNode() []corev1.Pod { return w.pods }
func (w *world) NewAddress() string       { return "198.19.0.1" }

func (w *world) step(pod *corev1.Pod, orders ...Order) *Step {
	return &Step{Pod: pod, Node: w.node, Orders: orders, Now: w.now, Surroundings: w}
}

// rest advances a pod until it stays as it is, and returns all its statuses, beginning with the present one.
func (w *world) rest(pod *corev1.Pod, orders ...Order) (statuses []*corev1.PodStatus) {
	for len(statuses) == 0 || !equality.Semantic.DeepEqual(statuses[len(statuses)-1], &pod.Status) {
		if len(statuses) == 100 {
			panic(fmt.Sprintf("the pod does not come to rest under %+v: %s", orders, summary(pod)))
		}
		statuses = append(statuses, pod.Status.DeepCopy())
		w.step(pod, orders...).Advance()
	}
	return statuses
}

// podOf makes init containers of the names that begin with "init", and sidecars of those with "side".
func podOf(policy corev1.RestartPolicy, names ...string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "pod", UID: "pod"},
		Spec:       corev1.PodSpec{NodeName: "node", RestartPolicy: policy}, Status: corev1.PodStatus{Phase: corev1.PodPending},
	}
	for _, name := range names {
		c := corev1.Container{Name: name, Image: name + ":1"}
		switch {
		case strings.HasPrefix(name, "side"):
			c.RestartPolicy = ptr.To(corev1.ContainerRestartPolicyAlways)
			fallthrough
		case strings.HasPrefix(name, "init"):
			pod.Spec.InitContainers = append(pod.Spec.InitContainers, c)
		default:
			pod.Spec.Containers = append(pod.Spec.Containers, c)
		}
	}
	return pod
}

// summary is such as "Running init=0 main=ready*2", for a main container that has restarted twice.
func summary(pod *corev1.Pod) string {
	words := strings.Fields(string(pod.Status.Phase) + " " + pod.Status.Reason)
	for _, c := range (&Step{Pod: pod}).containers() {
		word := "unready"
		switch state := c.status.State; {
		case state.Waiting != nil:
			word = state.Waiting.Reason
		case state.Terminated != nil:
			word = fmt.Sprint(state.Terminated.ExitCode)
		case c.status.Ready:
			word = "ready"
		}
		if c.status.RestartCount > 0 {
			word += fmt.Sprint("*", c.status.RestartCount)
		}
		words = append(words, c.Name+"="+word)
	}
	return strings.Join(words, " ")
}

func cpus(amount string) corev1.ResourceRequirements {
	return corev1.ResourceRequirements{Requests: corev1.ResourceList{"cpu": resource.MustParse(amount)}}
}

func ruleFor(code int32, then action) []corev1.ContainerRestartRule {
	return []corev1.ContainerRestartRule{{Action: then, ExitCodes: &corev1.ContainerRestartRuleOnExitCodes{Operator: corev1.ContainerRestartRuleOnExitCodesOpIn, Values: []int32{code}}}}
}
