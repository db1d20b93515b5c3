package integration

import (
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/testkit"
	"github.com/steadyenv/steadyenv/kubelet"
)

func claimOfClass(name, class string) *corev1.PersistentVolumeClaim {
	claim := newClaim(name, "1Gi")
	claim.Spec.StorageClassName = &class
	return claim
}

func TestNodesBindAClaimForItsFirstPod(t *testing.T) {
	g, _, c := borrow(t, nodePool)
	claim, pod := newClaim("data", "1Gi"), newPod("a", "")
	framework.Create(t, c, claim)
	g.Expect(settled(t, c, claim).Status.Phase).To(Equal(corev1.ClaimPending))

	pod.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: "b"}
	pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
	framework.Create(t, c, pod)
	g.Expect(settled(t, c, pod)).To(haveCondition("PodScheduled", "False"))
	framework.AddNodes(t, c, kubelet.Node{Name: "zoned", Labels: pod.Spec.NodeSelector})
	g.Expect(settled(t, c, pod)).To(haveCondition("Ready", "True"))
	volume := fresh(c, &corev1.PersistentVolume{ObjectMeta: named("", fresh(c, claim).Spec.VolumeName)})
	g.Expect(volume.Spec.NodeAffinity.Required.NodeSelectorTerms).To(ConsistOf(HaveField("MatchExpressions", ConsistOf(HaveField("Values", ConsistOf("b"))))))
}

func TestNodesProvisionAsACSIDriverDoes(t *testing.T) {
	g, _, c := borrow(t, nodePool)
	plain, selective, populated, clone, static := claimOfClass("plain", "now"), claimOfClass("selective", "now"), claimOfClass("populated", "now"), claimOfClass("clone", "now"), claimOfClass("static", "manual")
	selective.Spec.Selector = newDeployment("x", 0).Spec.Selector
	populated.Spec.DataSourceRef = &corev1.TypedObjectReference{APIGroup: ptr.To("example.com"), Kind: "Backup", Name: "monday"}
	clone.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: "original"}
	framework.Create(t, c, plain, selective, populated, clone, static)
	framework.Settle(t, c)

	framework.Create(t, c, &storagev1.StorageClass{
		ObjectMeta: named("", "now"), Provisioner: kubelet.Provisioner, MountOptions: []string{"noatime"},
		AllowedTopologies: []corev1.TopologySelectorTerm{{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: "rack", Values: []string{"r1"}}}}},
	})
	g.Expect(settled(t, c, plain).Status.Phase).To(Equal(corev1.ClaimBound), "its class came later")
	volume := &corev1.PersistentVolume{ObjectMeta: named("", fresh(c, plain).Spec.VolumeName)}
	g.Expect(fresh(c, volume).Spec).To(And(HaveField("MountOptions", ConsistOf("noatime")), HaveField("NodeAffinity", Not(BeNil()))))
	g.Expect([]*corev1.PersistentVolumeClaim{fresh(c, selective), fresh(c, populated), fresh(c, clone)}).To(HaveEach(HaveField("Status.Phase", corev1.ClaimPending)))
	g.Expect(warningsAbout(c, "selective")).To(ContainElement(ContainSubstring("Selector")))

	framework.Create(t, c, &corev1.PersistentVolume{ObjectMeta: named("", "by-hand"), Spec: corev1.PersistentVolumeSpec{
		StorageClassName: "manual", AccessModes: static.Spec.AccessModes, Capacity: storage("1Gi"),
		PersistentVolumeSource: corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/data"}},
	}})
	g.Expect(settled(t, c, static).Status.Phase).To(Equal(corev1.ClaimBound), "its volume came later")
	framework.Create(t, c, claimOfClass("original", "now"))
	g.Expect(settled(t, c, clone).Status.Phase).To(Equal(corev1.ClaimBound))

	if serverIsAtLeast(34) {
		g.Expect(patch(c, plain, `{"spec":{"volumeAttributesClassName":"fast"}}`)).To(Succeed())
		g.Expect(settled(t, c, plain).Status.ModifyVolumeStatus).To(HaveField("Status", corev1.PersistentVolumeClaimModifyVolumePending))
		fast := claimOfClass("fast", "now")
		fast.Spec.VolumeAttributesClassName = ptr.To("fast")
		framework.Create(t, c, fast, &storagev1.VolumeAttributesClass{ObjectMeta: named("", "fast"), DriverName: kubelet.Provisioner, Parameters: map[string]string{"iops": "100"}})
		g.Expect([]*corev1.PersistentVolumeClaim{settled(t, c, plain), fresh(c, fast)}).To(HaveEach(HaveField("Status.CurrentVolumeAttributesClassName", HaveValue(Equal("fast")))))
	}
}

func TestNodesBringTheRestOfACluster(t *testing.T) {
	g, _, c := borrow(t, nodePool)
	namespace := framework.Namespace(t, c)
	g.Expect(fresh(c, &corev1.ConfigMap{ObjectMeta: named(namespace, "kube-root-ca.crt")}).Data).To(HaveKeyWithValue("ca.crt", string(c.RESTConfig().CAData)))
	token := &corev1.Secret{ObjectMeta: named(namespace, "token"), Type: corev1.SecretTypeServiceAccountToken}
	token.Annotations = map[string]string{corev1.ServiceAccountNameKey: "default"}
	gate := &corev1.Service{ObjectMeta: named(namespace, "gate"), Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: 443}}}}
	foreign, waiting := gate.DeepCopy(), gate.DeepCopy()
	foreign.Name, foreign.Spec.LoadBalancerClass = "foreign", ptr.To("example.com/metal")
	waiting.Name, waiting.Annotations = "waiting", map[string]string{"steadyenv.io/ready": "false"}
	guest := newPod("guest", "")
	guest.Spec.NodeName = "node-1"
	framework.Create(t, c, token, gate, foreign, waiting, guest)
	g.Expect(settled(t, c, token).Data).To(HaveKey(corev1.ServiceAccountTokenKey))
	g.Expect(fresh(c, gate).Status.LoadBalancer.Ingress).To(ConsistOf(HaveField("IP", HavePrefix("198.18."))))
	g.Expect([]*corev1.Service{fresh(c, foreign), fresh(c, waiting)}).To(HaveEach(HaveField("Status.LoadBalancer.Ingress", BeEmpty())))

	node := &corev1.Node{ObjectMeta: named("", "node-1")}
	g.Expect(patch(c, node, `{"spec":{"unschedulable":true}}`)).To(Succeed())
	g.Expect(settled(t, c, node).Spec.Taints).To(ConsistOf(HaveField("Key", corev1.TaintNodeUnschedulable)))
	g.Expect(patch(c, node, `{"spec":{"unschedulable":false}}`)).To(Succeed())
	g.Expect(settled(t, c, node).Spec.Taints).To(BeEmpty())
	g.Expect(patch(c, node, `{"spec":{"taints":[{"key":"out","effect":"NoExecute"}]}}`)).To(Succeed())
	framework.Settle(t, c)
	g.Expect(podsOf(c, "guest")).To(BeEmpty())
}

func TestGatesAndArgumentsReachTheControllersAndTheScheduler(t *testing.T) {
	takeTurn(t)
	g, env := NewWithT(t), &envtest.Environment{}
	env.ControlPlane.GetAPIServer().Configure().Set("feature-gates", "MaxUnavailableStatefulSet=true")
	profile := writeFile(t.TempDir(), "scheduler.yaml", `
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: lenient
  plugins: {multiPoint: {disabled: [{name: TaintToleration}]}}
`)
	c := start(t, cluster.Config{Env: env, Nodes: 1, SchedulerArgs: []string{"--config", profile}, ControllerManagerArgs: []string{"--concurrent-gc-syncs=3"}})
	g.Expect(testkit.Processes(filepath.Dir(c.LogDir())+"/", "--concurrent-gc-syncs=3")).To(HaveLen(1))
	g.Expect(patch(c, &corev1.Node{ObjectMeta: named("", "node-1")}, `{"spec":{"taints":[{"key":"reserved","effect":"NoSchedule"}]}}`)).To(Succeed())
	db := newStatefulSet("db", 4)
	db.Spec.Template.Spec.SchedulerName, db.Spec.PodManagementPolicy = "lenient", appsv1.ParallelPodManagement
	db.Spec.UpdateStrategy.RollingUpdate = &appsv1.RollingUpdateStatefulSetStrategy{MaxUnavailable: ptr.To(intstr.FromInt32(2))}
	framework.Create(t, c, db)
	g.Expect(settled(t, c, db).Status.ReadyReplicas).To(BeEquivalentTo(4))

	framework.PodRule(t, c, kubelet.Unready{Match: kubelet.Match{Image: "app:2"}})
	g.Expect(patch(c, db, `{"spec":{"template":{"spec":{"containers":[{"name":"main","image":"app:2"}]}}}}`)).To(Succeed())
	g.Expect(settled(t, c, db).Status.UpdatedReplicas).To(BeEquivalentTo(2))
}
