package podlife

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

const always, onFailure, never = corev1.RestartPolicyAlways, corev1.RestartPolicyOnFailure, corev1.RestartPolicyNever

func TestOrders(t *testing.T) {
	for _, c := range []struct {
		policy corev1.RestartPolicy
		order  Order
		want   string
	}{
		{always, Order{Effect: Complete}, "Running init=0 side=ready b=ready a=ready"},
		{onFailure, Order{Effect: Complete}, "Succeeded init=0 side=0 b=0 a=0"},
		{never, Order{Effect: Exit, Code: 3}, "Failed init=0 side=0 b=3 a=3"},
		{never, Order{Effect: Exit, Code: 3, Container: "a"}, "Running init=0 side=ready b=ready a=3"},
		{always, Order{Effect: Exit, Container: "a"}, "Running init=0 side=ready b=ready a=CrashLoopBackOff*6"},
		{never, Order{Effect: Exit, Code: 3, Container: "init"}, "Failed init=3 side=PodInitializing b=PodInitializing a=PodInitializing"},
		{always, Order{Effect: Exit, Code: 3, Container: "init"}, "Pending init=CrashLoopBackOff*6 side=PodInitializing b=PodInitializing a=PodInitializing"},
		{never, Order{Effect: Exit, Code: 3, Container: "side"}, "Running init=0 side=CrashLoopBackOff*6 b=ready a=ready"},
		{always, Order{Effect: FailPull}, "Pending init=ImagePullBackOff side=PodInitializing b=PodInitializing a=PodInitializing"},
		{always, Order{Effect: FailPull, Image: "b:1"}, "Pending init=0 side=ready b=ImagePullBackOff a=ready"},
		{always, Order{Effect: HoldStart, Container: "side"}, "Pending init=0 side=PodInitializing b=PodInitializing a=PodInitializing"},
		{always, Order{Effect: Unready}, "Running init=0 side=ready b=unready a=unready"},
		{always, Order{Effect: Unready, Container: "side"}, "Running init=0 side=unready b=ready a=ready"},
	} {
		g, w, pod := NewWithT(t), newWorld(), podOf(c.policy, "init", "side", "b", "a")
		w.rest(pod, c.order)
		g.Expect(summary(pod)).To(Equal(c.want), "%s %+v", c.policy, c.order)
		g.Expect(pod.Status.ContainerStatuses).To(HaveExactElements(HaveField("Name", "a"), HaveField("Name", "b")))
	}
}

func TestRestartRules(t *testing.T) {
	g, w, pod := NewWithT(t), newWorld(), podOf(always, "init", "a", "b")
	for i, then := range []action{corev1.ContainerRestartRuleActionRestart, corev1.ContainerRestartRuleActionRestartAllContainers} {
		pod.Spec.Containers[i].RestartPolicy, pod.Spec.Containers[i].RestartPolicyRules = ptr.To(corev1.ContainerRestartPolicyNever), ruleFor(42, then)
	}
	exit := func(name string, code int32) string {
		w.rest(pod)
		g.Expect(w.step(pod).Exit(name, code, "")).To(BeTrue())
		w.rest(pod)
		return summary(pod)
	}
	g.Expect(exit("a", 42)).To(Equal("Running init=0 a=ready*1 b=ready"))
	g.Expect(exit("a", 1)).To(Equal("Running init=0 a=1*1 b=ready"))
	g.Expect(exit("b", 42)).To(Equal("Running init=0*1 a=ready*2 b=ready*1"))
	g.Expect(Condition(pod, corev1.AllContainersRestarting).Status).To(Equal(corev1.ConditionFalse))
	g.Expect(exit("", 0)).To(Equal("Succeeded init=0*1 a=0*2 b=0*1"))
}

func TestChangedImage(t *testing.T) {
	g, w, pod := NewWithT(t), newWorld(), podOf(never, "a")
	w.rest(pod)
	pod.Spec.Containers[0].Image = "a:2"
	w.rest(pod, Order{Effect: FailPull, Image: "a:2"})
	g.Expect(summary(pod)).To(Equal("Running a=ImagePullBackOff"))
	w.rest(pod)
	g.Expect(summary(pod)).To(Equal("Running a=ready*1"))
}

func TestDeletedPodThatNeverRan(t *testing.T) {
	g, w, pod := NewWithT(t), newWorld(), podOf(always, "init", "a")
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Controller: ptr.To(true)}}
	w.rest(pod, Order{Effect: FailPull})
	pod.DeletionTimestamp = &w.now
	w.rest(pod)
	g.Expect(summary(pod)).To(Equal("Failed init=137 a=PodInitializing"))
	g.Expect(pod.Status.InitContainerStatuses[0].State.Terminated.StartedAt.IsZero()).To(BeTrue())
	g.Expect(Condition(pod, corev1.PodInitialized).Status).To(Equal(corev1.ConditionFalse))
	g.Expect(w.now.Sub(Condition(pod, corev1.PodReady).LastTransitionTime.Time)).To(Equal(longestJobBackOff))
}

func TestActiveDeadline(t *testing.T) {
	g, w, pod := NewWithT(t), newWorld(), podOf(always, "a")
	pod.Spec.ActiveDeadlineSeconds = ptr.To[int64](2)
	for _, want := range []string{"Running a=ready", "Running a=ready", "Failed DeadlineExceeded a=143"} {
		w.rest(pod)
		g.Expect(summary(pod)).To(Equal(want))
		w.now = metav1.NewTime(w.now.Add(time.Second))
	}
}

func TestAnnotations(t *testing.T) {
	for _, c := range [][3]string{
		{ExitCodeAnnotation, " 7\n", "Failed init=0 a=7 b=7"},
		{ExitCodeAnnotation, "0, b = 2,", "Failed init=0 a=0 b=2"},
		{ExitCodeAnnotation, "init=1", "Failed init=1 a=PodInitializing b=PodInitializing"},
		{ExitCodeAnnotation, "", "Running init=0 a=ready b=ready"},
		{ReadyAnnotation, "False", "Running init=0 a=unready b=unready"},
		{ReadyAnnotation, "a=false", "Running init=0 a=unready b=ready"},
	} {
		pod := podOf(never, "init", "a", "b")
		pod.Annotations = map[string]string{c[0]: c[1]}
		newWorld().rest(pod)
		NewWithT(t).Expect(summary(pod)).To(Equal(c[2]), "%q", c)
	}
	for _, c := range [][3]string{{ExitCodeAnnotation, "-1", `"-1"`}, {ExitCodeAnnotation, "256", `"256"`}, {ExitCodeAnnotation, "c=1", `"c"`}, {ReadyAnnotation, "soon", `"soon"`}} {
		g, pod := NewWithT(t), podOf(never, "a")
		pod.Annotations = map[string]string{c[0]: c[1]}
		newWorld().rest(pod)
		g.Expect(summary(pod)).To(Equal("Pending InvalidAnnotation a=ContainerCreating"))
		g.Expect(pod.Status.Message).To(And(ContainSubstring(c[0]), ContainSubstring(c[2])))
		pod.Annotations = nil
		newWorld().rest(pod)
		g.Expect(summary(pod)).To(Equal("Running a=ready"))
	}
}

func TestMissingObjects(t *testing.T) {
	x, items := corev1.LocalObjectReference{Name: "x"}, []corev1.KeyToPath{{Key: "k"}}
	mount := func(source corev1.VolumeSource) func(*corev1.PodSpec) {
		return func(spec *corev1.PodSpec) {
			spec.Volumes = []corev1.Volume{{Name: "v", VolumeSource: source}, {Name: "unused", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "y"}}}}
			spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "v"}}
		}
	}
	const unmounted, unconfigured = "Pending a=ContainerCreating", "Pending a=CreateContainerConfigError"
	for i, c := range []struct {
		object, waiting string
		needsKey        bool
		refer           func(*corev1.PodSpec)
	}{
		{"serviceaccount x", unmounted, false, func(spec *corev1.PodSpec) { spec.ServiceAccountName = "x" }},
		{"secret x", unmounted, true, mount(corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "x", Items: items}})},
		{"configmap x", unmounted, false, mount(corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: x}})},
		{"bound persistentvolumeclaim pod-v", unmounted, false, mount(corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}})},
		{"configmap x", unmounted, true, mount(corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
			{Secret: &corev1.SecretProjection{LocalObjectReference: x, Optional: ptr.To(true)}}, {ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: x, Items: items}},
		}}})},
		{"secret x", unconfigured, false, func(spec *corev1.PodSpec) {
			spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: x}}}
		}},
		{"configmap x", unconfigured, true, func(spec *corev1.PodSpec) {
			spec.Containers[0].Env = []corev1.EnvVar{{}, {ValueFrom: &corev1.EnvVarSource{ConfigMapKeyRef: &corev1.ConfigMapKeySelector{LocalObjectReference: x, Key: "k"}}}}
		}},
	} {
		g, w, pod := NewWithT(t), newWorld(), podOf(always, "a")
		c.refer(&pod.Spec)
		waived, first := pod.DeepCopy(), w.step(pod)
		first.Advance()
		g.Expect(summary(pod)).To(Equal(c.waiting), "case %d", i)
		g.Expect(first).To(And(HaveField("Blocked", true), HaveField("Warnings", ConsistOf(HaveField("Message", ContainSubstring("not found"))))), "case %d", i)
		w.rest(waived, Order{Effect: IgnoreMissing})
		g.Expect(summary(waived)).To(Equal("Running a=ready"), "case %d", i)
		if c.needsKey {
			w.objects[c.object] = []string{"other"}
			w.rest(pod)
			g.Expect(summary(pod)).To(Equal(c.waiting), "case %d", i)
		}
		w.objects[c.object] = []string{"k"}
		w.rest(pod)
		clear(w.objects)
		w.rest(pod)
		g.Expect(summary(pod)).To(Equal("Running a=ready"), "case %d", i)
	}
}

func TestAdmission(t *testing.T) {
	withPort := func(pod *corev1.Pod) { pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80}} }
	for want, change := range map[string]func(*corev1.Pod){
		"Running a=ready":          func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources = cpus("1") },
		"Failed OutOfcpu":          func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources = cpus("1001m") },
		"Failed NodeAffinity":      func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{"zone": "b"} },
		"Failed NodePorts":         withPort,
		"Failed TaintToleration":   func(pod *corev1.Pod) { pod.Spec.Tolerations[0].Value = "other" },
		"Failed PodOSNotSupported": func(pod *corev1.Pod) { pod.Spec.OS = &corev1.PodOS{Name: corev1.Windows} },
	} {
		w := newWorld()
		w.node.Spec.Taints = []corev1.Taint{{Key: "k", Value: "v", Effect: corev1.TaintEffectNoExecute}}
		// None has been admitted. The first is too large, the second fits, and the last came after ours.
		for _, other := range [][2]string{{"8", "5"}, {"9", "3"}, {"10", "0"}, {"11", "1"}} {
			pod := podOf(always, "a")
			pod.UID, pod.ResourceVersion, pod.Spec.Containers[0].Resources = types.UID(other[0]), other[0], cpus(other[1])
			pod.Spec.Tolerations = []corev1.Toleration{{Key: "k", Value: "v"}}
			w.pods = append(w.pods, *pod)
		}
		withPort(&w.pods[1])
		pod := w.pods[2].DeepCopy()
		change(pod)
		w.rest(pod)
		NewWithT(t).Expect(summary(pod)).To(Equal(want))
	}
}

func TestResize(t *testing.T) {
	g, w, pod, neighbour := NewWithT(t), newWorld(), podOf(always, "a", "b"), podOf(always, "a")
	neighbour.UID, neighbour.Spec.Containers[0].Resources = "neighbour", cpus("1")
	pod.Spec.Containers[1].ResizePolicy = []corev1.ContainerResizePolicy{{ResourceName: "cpu", RestartPolicy: corev1.RestartContainer}}
	w.pods = []corev1.Pod{*neighbour}
	w.rest(pod)
	resize := func(a, b string) (pending, granted string) {
		pod.Spec.Containers[0].Resources, pod.Spec.Containers[1].Resources = cpus(a), cpus(b)
		w.rest(pod)
		return ptr.Deref(Condition(pod, corev1.PodResizePending), corev1.PodCondition{}).Reason, pod.Status.ContainerStatuses[0].Resources.Requests.Cpu().String()
	}
	g.Expect(fmt.Sprintln(resize("2", "1"))).To(Equal(" 2\n"))
	g.Expect(fmt.Sprintln(resize("4", "1"))).To(Equal("Infeasible 2\n"))
	g.Expect(fmt.Sprintln(resize("3", "1"))).To(Equal("Deferred 2\n"))
	w.pods = nil
	g.Expect(fmt.Sprintln(resize("3", "1"))).To(Equal(" 3\n"))
	g.Expect(summary(pod)).To(Equal("Running a=ready b=ready*1"))
}

func TestDroppedFieldsAreLearnt(t *testing.T) {
	g, pod := NewWithT(t), podOf(always, "a")
	pod.Generation, pod.Spec.Containers[0].Resources = 1, cpus("1")
	newWorld().rest(pod)
	stored := pod.Status.DeepCopy()
	stored.ContainerStatuses[0].Resources = nil
	var dropped DroppedFields
	dropped.Learn(&pod.Status, stored)
	dropped.Clear(&pod.Status)
	g.Expect(&pod.Status).To(Equal(stored))
}

func TestARunningPodIsExpelledOnlyWhereTaintsAreEnforced(t *testing.T) {
	g, w, pod := NewWithT(t), newWorld(), podOf(corev1.RestartPolicyAlways, "main")
	w.rest(pod)
	w.node.Spec.Taints = []corev1.Taint{{Key: "k", Effect: corev1.TaintEffectNoExecute}}
	for _, enforced := range []bool{false, true} {
		step := w.step(pod)
		step.EnforcesTaints = enforced
		step.Advance()
		g.Expect(step.Expelled).To(Equal(enforced))
		g.Expect(Holds(step.Pod, corev1.DisruptionTarget)).To(Equal(enforced))
		g.Expect(summary(pod)).To(Equal("Running main=ready"))
	}
}
