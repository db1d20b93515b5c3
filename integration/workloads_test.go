package integration

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/await"
	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/testkit"
	"github.com/steadyenv/steadyenv/kubelet"
)

func appLabels(name string) map[string]string { return map[string]string{"app": name} }

func podTemplate(name string, policy corev1.RestartPolicy) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: appLabels(name)},
		Spec:       corev1.PodSpec{RestartPolicy: policy, Containers: []corev1.Container{{Name: "main", Image: "app:1"}}},
	}
}

func newPod(name string, policy corev1.RestartPolicy) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, Labels: appLabels(name)}, Spec: podTemplate(name, policy).Spec}
}

func newDeployment(name string, replicas int32) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: named("default", name), Spec: appsv1.DeploymentSpec{
		Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: appLabels(name)}, Template: podTemplate(name, ""),
	}}
}

func storage(size string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)}
}

func newClaim(name, size string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{ObjectMeta: named("default", name), Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, Resources: corev1.VolumeResourceRequirements{Requests: storage(size)},
	}}
}

func newStatefulSet(name string, replicas int32) *appsv1.StatefulSet {
	return &appsv1.StatefulSet{ObjectMeta: named("default", name), Spec: appsv1.StatefulSetSpec{
		Replicas: &replicas, ServiceName: name, Selector: &metav1.LabelSelector{MatchLabels: appLabels(name)}, Template: podTemplate(name, ""),
	}}
}

func newJob(name string, policy corev1.RestartPolicy) *batchv1.Job {
	return &batchv1.Job{ObjectMeta: named("default", name), Spec: batchv1.JobSpec{Template: podTemplate(name, policy)}}
}

// settled settles, and reads obj anew.
func settled[T client.Object](t *testing.T, c *cluster.Cluster, obj T) T {
	t.Helper()
	framework.Settle(t, c)
	return fresh(c, obj)
}

func fresh[T client.Object](c *cluster.Cluster, obj T) T {
	now := reflect.New(reflect.TypeOf(obj).Elem()).Interface().(T)
	return must(now, c.Client().Get(context.Background(), client.ObjectKeyFromObject(obj), now))
}

func podsOf(c *cluster.Cluster, app string) []corev1.Pod {
	var pods corev1.PodList
	return must(&pods, c.Client().List(context.Background(), &pods, client.MatchingLabels(appLabels(app)))).Items
}

func patch(c *cluster.Cluster, obj client.Object, text string) error {
	return c.Client().Patch(context.Background(), obj, client.RawPatch(types.StrategicMergePatchType, []byte(text)))
}

func haveCondition(kind, status string) OmegaMatcher {
	return HaveField("Status.Conditions", ContainElement(And(HaveField("Type", BeEquivalentTo(kind)), HaveField("Status", BeEquivalentTo(status)))))
}

func readyEndpoints(c *cluster.Cluster, service string) (addresses []string) {
	var list discoveryv1.EndpointSliceList
	for _, slice := range must(&list, c.Client().List(context.Background(), &list, client.MatchingLabels{discoveryv1.LabelServiceName: service})).Items {
		for _, endpoint := range slice.Endpoints {
			if *endpoint.Conditions.Ready {
				addresses = append(addresses, endpoint.Addresses...)
			}
		}
	}
	return addresses
}

func TestNodesRollOutADeployment(t *testing.T) {
	g, ctx, c := borrow(t, nodePool)
	web := newDeployment("web", 3)
	framework.Create(t, c, web, &corev1.Service{ObjectMeta: named("default", "web"), Spec: corev1.ServiceSpec{Selector: appLabels("web"), Ports: []corev1.ServicePort{{Port: 80}}}})
	g.Expect(settled(t, c, web).Status.AvailableReplicas).To(BeEquivalentTo(3))
	g.Expect(sets.New(readyEndpoints(c, "web")...)).To(HaveLen(3))
	g.Expect(await.Deployment(ctx, c.RESTConfig(), key("default", "web"), await.DeploymentOptions{StableFor: time.Millisecond})).To(Succeed())

	release := framework.PodRule(t, c, kubelet.FailImagePull{Match: kubelet.Match{Image: "app:2"}})
	g.Expect(patch(c, web, `{"spec":{"template":{"spec":{"containers":[{"name":"main","image":"app:2"}]}}}}`)).To(Succeed())
	g.Expect(settled(t, c, web).Status).To(And(HaveField("UpdatedReplicas", int32(1)), HaveField("AvailableReplicas", int32(3))))
	g.Expect(podsOf(c, "web")).To(ContainElement(HaveField("Status.ContainerStatuses", ConsistOf(HaveField("State.Waiting", And(Not(BeNil()), HaveField("Reason", "ImagePullBackOff")))))))

	release()
	g.Expect(settled(t, c, web).Status).To(And(HaveField("UpdatedReplicas", int32(3)), HaveField("Replicas", int32(3)), HaveField("AvailableReplicas", int32(3))))
	g.Expect(podsOf(c, "web")).To(HaveLen(3))
	g.Expect(readyEndpoints(c, "web")).To(HaveLen(3))

	g.Expect(c.Client().Delete(ctx, web)).To(Succeed())
	framework.Settle(t, c)
	g.Expect(podsOf(c, "web")).To(BeEmpty())
}

func TestNodesSettleAfterEveryScaling(t *testing.T) {
	g, _, c := borrow(t, nodePool)
	web, db := newDeployment("web", 0), newStatefulSet("db", 0)
	framework.Create(t, c, web, db)
	for round := range testkit.Volume(5, 1000) {
		want := int32(1 + round*3%4)
		for _, obj := range []client.Object{web, db} {
			g.Expect(patch(c, obj, fmt.Sprintf(`{"spec":{"replicas":%d}}`, want))).To(Succeed())
		}
		g.Expect(settled(t, c, web).Status.AvailableReplicas).To(Equal(want), "round %d", round)
		g.Expect(fresh(c, db).Status.AvailableReplicas).To(Equal(want), "round %d", round)
		g.Expect(append(podsOf(c, "web"), podsOf(c, "db")...)).To(HaveLen(2*int(want)), "round %d", round)
	}
}

func TestNodesRunAJob(t *testing.T) {
	g, ctx, c := borrow(t, nodePool)
	job := newJob("backup", corev1.RestartPolicyNever)
	framework.Create(t, c, job)
	exit := func(code int32) {
		running := slices.DeleteFunc(podsOf(c, "backup"), func(pod corev1.Pod) bool { return pod.Status.Phase != corev1.PodRunning })
		g.Expect(running).To(HaveLen(1))
		g.Expect(c.Kubelet().Exit(ctx, client.ObjectKeyFromObject(&running[0]), code)).To(Succeed())
	}
	g.Expect(settled(t, c, job).Status.Ready).To(HaveValue(BeEquivalentTo(1)))
	exit(1)
	g.Expect(settled(t, c, job).Status).To(And(HaveField("Failed", int32(1)), HaveField("Active", int32(1))))
	exit(0)
	g.Expect(settled(t, c, job)).To(haveCondition("Complete", "True"))
}

func TestNodesFinishJobsByRule(t *testing.T) {
	g, _, c := borrow(t, nodePool)
	framework.PodRule(t, c, kubelet.Finish{})
	framework.PodRule(t, c, kubelet.Finish{Match: kubelet.Match{Selector: "app in (doomed, looping, crashing)"}, Code: 3})
	good, doomed, looping := newJob("good", corev1.RestartPolicyOnFailure), newJob("doomed", corev1.RestartPolicyNever), newJob("looping", corev1.RestartPolicyOnFailure)
	good.Spec.Completions, doomed.Spec.BackoffLimit = ptr.To[int32](2), ptr.To[int32](1)
	server, crashing := newPod("server", ""), newPod("crashing", "")
	framework.Create(t, c, good, doomed, looping, server, crashing)
	g.Expect(settled(t, c, good)).To(haveCondition("Complete", "True"))
	g.Expect(fresh(c, doomed)).To(And(haveCondition("Failed", "True"), HaveField("Status.Failed", int32(2))))
	g.Expect(fresh(c, looping)).To(haveCondition("Failed", "True"))
	g.Expect(fresh(c, server)).To(haveCondition("Ready", "True"))
	g.Expect(fresh(c, crashing).Status.ContainerStatuses[0].State.Waiting).To(HaveField("Reason", "CrashLoopBackOff"))
}

func TestNodesGiveAStatefulSetItsVolumes(t *testing.T) {
	g, ctx, c := borrow(t, nodePool)
	db := newStatefulSet("db", 2)
	db.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{*newClaim("data", "1Gi")}
	framework.Create(t, c, db)
	g.Expect(settled(t, c, db).Status.ReadyReplicas).To(BeEquivalentTo(2))

	claim := newClaim("data-db-1", "1Gi")
	g.Expect(patch(c, claim, `{"spec":{"resources":{"requests":{"storage":"5Gi"}}}}`)).To(Succeed())
	g.Expect(settled(t, c, claim).Status.Capacity.Storage().String()).To(Equal("5Gi"))
	volume := &corev1.PersistentVolume{ObjectMeta: named("", claim.Spec.VolumeName)}
	g.Expect(fresh(c, volume).Spec.Capacity.Storage().String()).To(Equal("5Gi"))

	g.Expect(c.Client().Delete(ctx, db)).To(Succeed())
	g.Expect(c.Client().Delete(ctx, claim)).To(Succeed())
	framework.Settle(t, c)
	g.Expect(get(c.Client(), volume)()).To(beNotFound())
}

func TestNodesComeAndGo(t *testing.T) {
	g, ctx, c := borrow(t, nodePool)
	agent := &appsv1.DaemonSet{ObjectMeta: named("default", "agent"), Spec: appsv1.DaemonSetSpec{Selector: &metav1.LabelSelector{MatchLabels: appLabels("agent")}, Template: podTemplate("agent", "")}}
	gpu := corev1.ResourceList{"example.com/gpu": resource.MustParse("1")}
	training := newPod("training", "")
	training.Spec.Containers[0].Resources.Limits = gpu
	training.Spec.Tolerations = []corev1.Toleration{{Key: "gpu", Operator: corev1.TolerationOpExists}}
	foreign, onForeign := &corev1.Node{ObjectMeta: named("", "foreign")}, newPod("on-foreign", "")
	onForeign.Spec.NodeName = foreign.Name
	framework.Create(t, c, agent, training, foreign, onForeign)
	g.Expect(settled(t, c, training)).To(haveCondition("PodScheduled", "False"))
	g.Expect(fresh(c, agent).Status.NumberReady).To(BeEquivalentTo(3))
	g.Expect(fresh(c, onForeign).ResourceVersion).To(Equal(onForeign.ResourceVersion))
	g.Expect(fresh(c, foreign).ResourceVersion).To(Equal(foreign.ResourceVersion))
	g.Expect(c.Kubelet().Exit(ctx, key("default", "training"), 0)).To(failWith("not been scheduled", "Insufficient example.com/gpu"))
	g.Expect(c.Kubelet().RemoveNode(ctx, "foreign")).To(failWith("not simulated"))
	g.Expect(c.Kubelet().AddNodes(ctx, kubelet.Node{Name: "extra"}, kubelet.Node{Name: "node-1"})).To(failWith("already exists"))
	g.Expect(get(c.Client(), &corev1.Node{ObjectMeta: named("", "extra")})()).To(beNotFound())

	framework.AddNodes(t, c, kubelet.Node{Name: "big", Capacity: gpu, Labels: map[string]string{corev1.LabelTopologyZone: "a"}, Taints: []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}})
	g.Expect(settled(t, c, training)).To(And(haveCondition("Ready", "True"), HaveField("Spec.NodeName", "big")))
	g.Expect(fresh(c, agent).Status.DesiredNumberScheduled).To(BeEquivalentTo(3))

	g.Expect(c.Kubelet().SetNodeReady(ctx, "big", false)).To(Succeed())
	g.Expect(fresh(c, training)).To(haveCondition("Ready", "False"))
	g.Expect(c.Kubelet().SetNodeReady(ctx, "big", true)).To(Succeed())
	g.Expect(fresh(c, training)).To(haveCondition("Ready", "True"))
	g.Expect(c.Kubelet().RemoveNode(ctx, "big")).To(Succeed())
	g.Expect(get(c.Client(), training)()).To(beNotFound())

	g.Expect(c.Client().Delete(ctx, &corev1.Node{ObjectMeta: named("", "node-2")})).To(Succeed())
	g.Expect(settled(t, c, agent).Status.NumberReady).To(BeEquivalentTo(2))
	g.Expect(podsOf(c, "agent")).To(HaveLen(2))
}

// A scheduler may bind a pod to a node whose removal it has not seen yet.
func TestNodesLoseAPodThatIsBoundTooLate(t *testing.T) {
	g, ctx, c := borrow(t, nodePool)
	late, placed := newPod("late", ""), newPod("placed", "")
	late.Spec.SchedulerName, placed.Spec.NodeName = "the-test", "node-2"
	g.Expect(c.Kubelet().RemoveNode(ctx, "node-2")).To(Succeed())
	framework.Create(t, c, late, placed)
	g.Expect(c.Client().SubResource("binding").Create(ctx, late, &corev1.Binding{ObjectMeta: named("default", "late"), Target: corev1.ObjectReference{Name: "node-2"}})).To(Succeed())
	g.Expect(settled(t, c, placed).ResourceVersion).To(Equal(placed.ResourceVersion), "the suite may yet create that node")
	g.Expect(get(c.Client(), late)()).To(beNotFound())
}

func TestNodesHonourADisruptionBudget(t *testing.T) {
	g, ctx, c := borrow(t, nodePool)
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: named("default", "web"), Spec: policyv1.PodDisruptionBudgetSpec{
		MinAvailable: ptr.To(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{MatchLabels: appLabels("web")},
	}}
	framework.Create(t, c, newDeployment("web", 2), budget)
	g.Expect(settled(t, c, budget).Status.DisruptionsAllowed).To(BeEquivalentTo(1))
	framework.PodRule(t, c, kubelet.HoldStart{})
	g.Expect(c.Client().SubResource("eviction").Create(ctx, &podsOf(c, "web")[0], &policyv1.Eviction{})).To(Succeed())
	g.Expect(settled(t, c, budget).Status).To(And(HaveField("DisruptionsAllowed", int32(0)), HaveField("CurrentHealthy", int32(1))))
}
