package integration

import (
	"errors"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/testkit"
	"github.com/steadyenv/steadyenv/kubelet"
)

func TestNodesWriteAKubeletsStatus(t *testing.T) {
	g, ctx, c := borrow(t, nodePool)
	pod := newPod("a", corev1.RestartPolicyOnFailure)
	pod.Spec.InitContainers = []corev1.Container{{Name: "init", Image: "init"}, {Name: "sidecar", Image: "proxy", RestartPolicy: ptr.To(corev1.ContainerRestartPolicyAlways)}}
	pod.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: "example.com/gate"}}
	release := framework.PodRule(t, c, kubelet.HoldStart{Match: kubelet.Match{Selector: "app=a"}})
	framework.Create(t, c, pod)
	g.Expect(settled(t, c, pod)).To(And(HaveField("Status.Phase", corev1.PodPending), haveCondition("Initialized", "False")))
	g.Expect(c.Kubelet().Exit(ctx, key("default", "a"), 0)).To(failWith("pod default/a", "none of its containers is running"))

	release()
	pod = fresh(c, pod)
	g.Expect(pod).To(And(HaveField("Status.Phase", corev1.PodRunning), haveCondition("ContainersReady", "True"), haveCondition("Ready", "False")))
	g.Expect([]string{pod.Status.PodIP, pod.Status.HostIP}).To(HaveEach(HavePrefix("198.1")))
	g.Expect(pod.Status.InitContainerStatuses).To(HaveExactElements(HaveField("State.Terminated.Reason", "Completed"), HaveField("State.Running", Not(BeNil()))))
	if serverIsAtLeast(34) {
		g.Expect(pod.Status.ObservedGeneration).To(BeEquivalentTo(1))
	}
	pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: "example.com/gate", Status: corev1.ConditionTrue})
	g.Expect(c.Client().Status().Update(ctx, pod)).To(Succeed())
	g.Expect(settled(t, c, pod)).To(haveCondition("Ready", "True"))

	k, name := c.Kubelet(), client.ObjectKeyFromObject(pod)
	g.Expect(k.SetReady(ctx, name, false)).To(Succeed())
	g.Expect(fresh(c, pod)).To(haveCondition("Ready", "False"))
	g.Expect(k.SetReady(ctx, name, true)).To(Succeed())
	g.Expect(k.OOMKill(ctx, name)).To(Succeed())
	g.Expect(fresh(c, pod)).To(And(haveCondition("Ready", "True"),
		HaveField("Status.ContainerStatuses", ConsistOf(And(HaveField("RestartCount", int32(1)), HaveField("LastTerminationState.Terminated.Reason", "OOMKilled"))))))
	g.Expect(k.Exit(ctx, name, 0)).To(Succeed())
	g.Expect(fresh(c, pod).Status.Phase).To(Equal(corev1.PodSucceeded))
}

func TestNodesEndPods(t *testing.T) {
	g, ctx, c := borrow(t, nodePool)
	evicted, deleted := newPod("evicted", ""), newPod("deleted", "")
	deleted.Finalizers = []string{"example.com/watching"}
	g.Expect(errors.Join(c.Client().Create(ctx, evicted), c.Client().Create(ctx, deleted))).To(Succeed())
	g.Expect(c.Kubelet().Evict(ctx, key("default", "evicted"))).To(Succeed())
	g.Expect(fresh(c, evicted)).To(And(HaveField("Status.Phase", corev1.PodFailed), HaveField("Status.Reason", "Evicted"), haveCondition("DisruptionTarget", "True")))

	framework.Settle(t, c)
	inner := newFakeT(t, "holding")
	inner.run(func() { framework.PodRule(inner, c, kubelet.HoldTermination{}) })
	g.Expect(c.Client().Delete(ctx, deleted)).To(Succeed())
	g.Expect(settled(t, c, deleted).Status.Phase).To(Equal(corev1.PodRunning))
	g.Expect(inner.end()).To(BeEmpty())
	g.Expect(fresh(c, deleted).Status.Phase).To(Equal(corev1.PodFailed))
	g.Expect(patch(c, deleted, `{"metadata":{"finalizers":null}}`)).To(Succeed())
	g.Expect(get(c.Client(), deleted)()).To(beNotFound())
}

func TestNodesRefuseLogsAndExec(t *testing.T) {
	g, ctx, c := borrow(t, nodePool)
	framework.Create(t, c, newPod("a", ""))
	framework.Settle(t, c)
	_, err := clientset(t, c.RESTConfig()).CoreV1().Pods("default").GetLogs("a", &corev1.PodLogOptions{}).Stream(ctx)
	g.Expect(err).To(failWith("steadyenv simulates"))
	out, err := command(t, realBinaries().Kubectl.Path, "--kubeconfig", writeFile(t.TempDir(), "config", string(c.Kubeconfig())), "--cache-dir", t.TempDir(), "exec", "a", "--", "true").CombinedOutput()
	g.Expect(err).To(HaveOccurred())
	g.Expect(string(out)).To(ContainSubstring("steadyenv simulates"))
}

func TestNodesThroughAReset(t *testing.T) {
	g, ctx, c := borrow(t, nodePool)
	var events corev1.EventList
	g.Expect(must(&events, c.Client().List(ctx, &events, client.InNamespace(corev1.NamespaceNodeLease))).Items).To(BeEmpty(), "the start's probe leaves no trace")
	web := newDeployment("web", 2)
	framework.Create(t, c, web)
	must(c.Kubelet().AddRule(ctx, kubelet.Unready{Match: kubelet.Match{Name: "older"}}))
	framework.Checkpoint(t, c)
	before := podsOf(c, "web")

	must(c.Kubelet().AddRule(ctx, kubelet.HoldStart{}))
	g.Expect(errors.Join(c.Kubelet().AddNodes(ctx, kubelet.Node{Name: "extra"}), c.Kubelet().RemoveNode(ctx, before[0].Spec.NodeName))).To(Succeed())
	g.Expect(c.Reset(ctx)).To(Succeed())
	var nodes corev1.NodeList
	g.Expect(must(&nodes, c.Client().List(ctx, &nodes)).Items).To(HaveExactElements(HaveField("Name", "node-1"), HaveField("Name", "node-2"), HaveField("Name", "node-3")))

	older, later := newPod("older", ""), newPod("later", "")
	framework.Create(t, c, older, later)
	g.Expect(settled(t, c, later)).To(haveCondition("Ready", "True"), "a rule from after the checkpoint is forgotten")
	g.Expect(fresh(c, older)).To(haveCondition("Ready", "False"), "a rule from before it stays")
	g.Expect(podsOf(c, "web")).To(HaveExactElements(HaveField("Status", before[0].Status), HaveField("Status", before[1].Status)))

	g.Expect(errors.Join(c.StopAPIServer(ctx), c.StartAPIServer(ctx))).To(Succeed())
	g.Expect(patch(c, web, `{"spec":{"replicas":3}}`)).To(Succeed())
	g.Expect(settled(t, c, web).Status.AvailableReplicas).To(BeEquivalentTo(3))
}

// A Reset that only deletes spares the programs a restart, even while they are at work.
func TestNodesKeepTheirProgramsThroughAResetThatOnlyDeletes(t *testing.T) {
	g, ctx, c := borrow(t, nodePool)
	owner := configMap("owner")
	dependent := ownedBy(g, c, owner, configMap("dependent"))
	framework.Checkpoint(t, c)
	manager := func() int { return onlyProcess(g, c, "kube-controller-manager").PID }
	events := func() []corev1.Event {
		var list corev1.EventList
		return must(&list, c.Client().List(ctx, &list)).Items
	}
	atFirst, spared := events(), 0
	for round := range testkit.Volume(6, 200) {
		before, web, db := manager(), newDeployment("web", 3), newStatefulSet("db", 2)
		service := &corev1.Service{ObjectMeta: named("default", "web"), Spec: corev1.ServiceSpec{Selector: appLabels("web"), Ports: []corev1.ServicePort{{Port: 80}}}}
		for _, obj := range []client.Object{web, db, service, newJob("job", corev1.RestartPolicyNever)} {
			g.Expect(c.Client().Create(ctx, obj)).To(Succeed())
		}
		if round%3 == 2 {
			g.Expect([]int32{settled(t, c, web).Status.ReadyReplicas, fresh(c, db).Status.ReadyReplicas}).To(Equal([]int32{3, 2}))
			g.Expect(readyEndpoints(c, "web")).To(HaveLen(3))
		}
		framework.Reset(t, c)
		framework.Settle(t, c)
		g.Expect(events()).To(Equal(atFirst), "round %d", round)
		for _, list := range []client.ObjectList{&corev1.PodList{}, &appsv1.ReplicaSetList{}, &appsv1.ControllerRevisionList{}} {
			g.Expect(must(list, c.Client().List(ctx, list, client.InNamespace("default")))).To(HaveField("Items", BeEmpty()), "round %d", round)
		}
		if manager() == before {
			spared++
		}
	}
	g.Expect(spared).To(BeNumerically(">", 0), "on a busy machine some Resets may give up waiting")

	before := manager()
	g.Expect(c.Client().Delete(ctx, owner)).To(Succeed())
	framework.Settle(t, c)
	framework.Reset(t, c)
	framework.Settle(t, c)
	g.Expect(manager()).NotTo(Equal(before), "an object has come back")
	g.Expect(get(c.Client(), dependent)()).To(Succeed())
}

func TestNodesLetANamespaceGo(t *testing.T) {
	g, ctx, c := borrow(t, nodePool)
	db, job := newStatefulSet("db", 2), newJob("job", corev1.RestartPolicyNever)
	db.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{*newClaim("data", "1Gi")}
	db.Namespace = framework.Namespace(t, c)
	job.Namespace = db.Namespace
	framework.PodRule(t, c, kubelet.HoldTermination{})
	framework.Create(t, c, db, job)
	framework.Settle(t, c)
	g.Expect(c.DeleteNamespace(ctx, db.Namespace, cluster.DeleteOptions{})).To(Succeed())
	framework.Settle(t, c)
	var volumes corev1.PersistentVolumeList
	g.Expect(must(&volumes, c.Client().List(ctx, &volumes)).Items).To(BeEmpty())
	g.Expect(append(podsOf(c, "db"), podsOf(c, "job")...)).To(BeEmpty())
}

func TestKubeletOnItsOwn(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	g.Expect(c.Kubelet().Exit(ctx, key("default", "a"), 0)).To(failWith("set Nodes"))
	g.Expect(second(cluster.Start(ctx, cluster.Config{Nodes: -1}))).To(failWith("Nodes, not -1"))
	k := must(kubelet.Start(ctx, c.RESTConfig(), kubelet.Config{Nodes: 1}))
	g.Expect(second(kubelet.Start(ctx, c.RESTConfig(), kubelet.Config{Nodes: 1}))).To(failWith("already exists"))
	g.Expect(second(k.AddRule(ctx, kubelet.Unready{Match: kubelet.Match{Selector: "a b"}}))).To(failWith(`Selector "a b"`))
	pod := newPod("a", "")
	pod.Spec.NodeName = "node-1"
	g.Expect(c.Client().Create(ctx, pod)).To(Succeed())
	g.Eventually(func() *corev1.Pod { return fresh(c, pod) }).Should(haveCondition("Ready", "True"))

	g.Expect(errors.Join(k.Stop(ctx), k.Stop(ctx))).To(Succeed())
	for _, obj := range []client.Object{pod, &corev1.Node{ObjectMeta: named("", "node-1")}, &storagev1.StorageClass{ObjectMeta: named("", kubelet.StorageClass)}} {
		g.Expect(get(c.Client(), obj)()).To(beNotFound())
	}
	g.Expect(k.AddNodes(ctx, kubelet.Node{Name: "late"})).To(MatchError(kubelet.ErrStopped))
}

func TestADeadSchedulerIsReported(t *testing.T) {
	takeTurn(t)
	g, test := NewWithT(t), newFakeT(t, "bereaved")
	c := start(test, cluster.Config{Nodes: 1})
	kill(g, c, "kube-scheduler")
	g.Eventually(c.Err).Should(HaveOccurred())
	g.Expect(test.end()).To(ConsistOf(ContainSubstring("kube-scheduler exited")))
}
