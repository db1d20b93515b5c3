package kubelet

import (
	"math/rand/v2"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// Whatever is done to a pod, it comes to rest in a status that fits together.
func TestEveryPodComesToRest(t *testing.T) {
	g, random := NewWithT(t), rand.New(rand.NewPCG(1, 2))
	sometimes := func() bool { return random.IntN(4) == 0 }
	for range 2000 {
		pod := &corev1.Pod{Status: corev1.PodStatus{Phase: corev1.PodPending}, Spec: corev1.PodSpec{
			RestartPolicy:  []corev1.RestartPolicy{corev1.RestartPolicyAlways, corev1.RestartPolicyOnFailure, corev1.RestartPolicyNever}[random.IntN(3)],
			Containers:     []corev1.Container{{Name: "a"}, {Name: "b"}}[:1+random.IntN(2)],
			InitContainers: []corev1.Container{{Name: "init"}, {Name: "sidecar", RestartPolicy: ptr.To(corev1.ContainerRestartPolicyAlways)}}[:random.IntN(3)],
		}}
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Controller: ptr.To(sometimes())}}
		for range 6 {
			s := step{pod: pod, now: metav1.Unix(1e9, 0), newAddress: func() string { return "198.19.0.1" }}
			s.node = &corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{readyCondition(!sometimes())}}}
			s.orders = orders{holdStart: sometimes(), holdTermination: sometimes(), unready: sometimes(), failPull: sometimes()}
			if sometimes() {
				s.exitCode = ptr.To(random.Int32N(2))
			}
			if random.IntN(16) == 0 {
				pod.DeletionTimestamp = &s.now
			}
			ended, before := hasEnded(pod), pod.Status.DeepCopy()
			for writes, last := 0, new(corev1.PodStatus); !equality.Semantic.DeepEqual(last, &pod.Status); writes++ {
				g.Expect(writes).To(BeNumerically("<", 20), "%+v", s)
				last = pod.Status.DeepCopy()
				s.advance()
			}
			if ended {
				g.Expect(&pod.Status).To(Equal(before), "a final phase is final")
			}
			ready := ptr.Deref(s.condition(corev1.PodReady), corev1.PodCondition{}).Status == corev1.ConditionTrue
			for _, c := range pod.Status.ContainerStatuses {
				g.Expect(!ready || c.Ready && c.State.Running != nil).To(BeTrue(), "%+v", pod.Status)
				g.Expect(!hasEnded(pod) || c.State.Terminated != nil).To(BeTrue(), "%+v", pod.Status)
				g.Expect(pod.Spec.RestartPolicy != corev1.RestartPolicyNever || c.RestartCount == 0).To(BeTrue(), "%+v", pod.Status)
			}
		}
	}
}
