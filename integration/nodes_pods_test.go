package integration

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/kubelet"
	"github.com/steadyenv/steadyenv/operator"
)

func cpuRequest(amount string) corev1.ResourceRequirements {
	return corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(amount)}}
}

func waitWith(reason, message string) OmegaMatcher {
	return HaveField("State.Waiting", And(Not(BeNil()), HaveField("Reason", reason), HaveField("Message", ContainSubstring(message))))
}

func warningsAbout(c *cluster.Cluster, name string) (messages []string) {
	var events corev1.EventList
	for _, event := range must(&events, c.Client().List(context.Background(), &events, client.MatchingFields{"involvedObject.name": name, "type": "Warning"})).Items {
		messages = append(messages, event.Message)
	}
	return messages
}

func TestNodesEndSingleContainers(t *testing.T) {
	g, ctx, c := borrow(t, nodePool)
	pair, migrating := newPod("pair", corev1.RestartPolicyNever), newPod("migrating", "")
	pair.Spec.Containers = append(pair.Spec.Containers, corev1.Container{Name: "agent", Image: "agent"})
	migrating.Spec.InitContainers = []corev1.Container{{Name: "migrate", Image: "migrate"}}
	release := framework.PodRule(t, c, kubelet.Finish{Match: kubelet.Match{Container: "migrate"}, Code: 2, Message: "no database"})
	framework.Create(t, c, pair, migrating)
	g.Expect(settled(t, c, migrating).Status.InitContainerStatuses).To(ConsistOf(And(waitWith("CrashLoopBackOff", ""), HaveField("LastTerminationState.Terminated.Message", "no database"))))
	release()
	g.Expect(fresh(c, migrating)).To(haveCondition("Ready", "True"))

	pair = fresh(c, pair)
	pair.Spec.EphemeralContainers = []corev1.EphemeralContainer{{EphemeralContainerCommon: corev1.EphemeralContainerCommon{Name: "debug", Image: "shell"}}}
	g.Expect(c.Client().SubResource("ephemeralcontainers").Update(ctx, pair)).To(Succeed())
	k, name := c.Kubelet(), key("default", "pair")
	g.Expect(k.ExitContainer(ctx, name, "debug", 0)).To(Succeed())
	g.Expect(k.ExitContainer(ctx, name, "agent", 1)).To(Succeed())
	g.Expect(fresh(c, pair).Status).To(And(HaveField("Phase", corev1.PodRunning), HaveField("ContainerStatuses", HaveExactElements(
		And(HaveField("Name", "agent"), HaveField("State.Terminated.ExitCode", int32(1))), And(HaveField("Name", "main"), HaveField("Ready", true))))))
	g.Expect(k.ExitContainer(ctx, name, "agent", 1)).To(failWith("container agent", "no such container is running"))
	g.Expect(k.Exit(ctx, name, -1)).To(failWith("from 0 to 255"))
	g.Expect(second(k.AddRule(ctx, (*kubelet.Finish)(nil)))).To(failWith("nil"))
	g.Expect(second(k.AddRule(ctx, kubelet.Unready{Times: -1}))).To(failWith("Times"))
	g.Expect(k.Exit(ctx, name, 0)).To(Succeed())
	g.Expect(fresh(c, pair).Status.Phase).To(Equal(corev1.PodFailed))
}

func TestNodesApplyARuleSoManyTimes(t *testing.T) {
	g, _, c := borrow(t, nodePool)
	framework.PodRule(t, c, kubelet.Finish{})
	framework.PodRule(t, c, kubelet.Finish{Code: 1, Times: 2})
	framework.Checkpoint(t, c)
	for range 2 {
		job := newJob("flaky", corev1.RestartPolicyNever)
		g.Expect(c.Client().Create(t.Context(), job)).To(Succeed())
		g.Expect(settled(t, c, job).Status).To(And(HaveField("Failed", int32(2)), HaveField("Succeeded", int32(1))))
		framework.Reset(t, c)
	}
}

func TestARuleThatMatchesNoPodFailsItsTest(t *testing.T) {
	g, _, c := borrow(t, nodePool)
	inner := newFakeT(t, "mistyped")
	inner.run(func() {
		framework.PodRule(inner, c, kubelet.Unready{Match: kubelet.Match{Selector: "app=wbe"}})
		framework.PodRule(inner, c, kubelet.Unready{Match: kubelet.Match{Selector: "app=web"}})
	})
	framework.Create(t, c, newPod("web", ""))
	g.Expect(inner.end()).To(ConsistOf(containAll("kubelet.Unready", "app=wbe", "matched no pod", "default/web", "app=web")))
}

func TestNodesObeyAnnotations(t *testing.T) {
	g, ctx, c := borrow(t, nodePool)
	job, pod := newJob("task", corev1.RestartPolicyNever), newPod("a", corev1.RestartPolicyNever)
	job.Spec.Template.Annotations = map[string]string{"steadyenv.io/exit-code": "0"}
	pod.Annotations = map[string]string{"steadyenv.io/ready": "false"}
	framework.Create(t, c, job, pod)
	g.Expect(settled(t, c, job)).To(haveCondition("Complete", "True"))
	g.Expect(fresh(c, pod)).To(And(HaveField("Status.Phase", corev1.PodRunning), haveCondition("Ready", "False")))
	g.Expect(c.Kubelet().SetReady(ctx, key("default", "a"), true)).To(failWith("steadyenv.io/ready"))

	g.Expect(patch(c, pod, `{"metadata":{"annotations":{"steadyenv.io/exit-code":"three"}}}`)).To(Succeed())
	g.Expect(operator.Settle(ctx, c)).To(failWith("pod default/a", "steadyenv.io/exit-code", `"three"`))
	g.Expect(patch(c, pod, `{"metadata":{"annotations":{"steadyenv.io/exit-code":"3"}}}`)).To(Succeed())
	g.Expect(settled(t, c, pod).Status).To(And(HaveField("Reason", ""), HaveField("ContainerStatuses", ConsistOf(HaveField("State.Terminated.ExitCode", int32(3))))))
}

func TestNodesServeALog(t *testing.T) {
	g, ctx, c := borrow(t, nodePool)
	framework.PodRule(t, c, kubelet.Log{Text: "starting\nlistening on: 80\n"})
	framework.Create(t, c, newPod("a", ""))
	framework.Settle(t, c)
	pods := clientset(t, c.RESTConfig()).CoreV1().Pods("default")
	g.Expect(pods.GetLogs("a", &corev1.PodLogOptions{TailLines: ptr.To[int64](1)}).DoRaw(ctx)).To(BeEquivalentTo("listening on: 80\n"))
	g.Expect(second(pods.GetLogs("a", &corev1.PodLogOptions{Previous: true}).Stream(ctx))).To(failWith("previous terminated container"))

	node := fresh(c, &corev1.Node{ObjectMeta: named("", "node-1")})
	stranger := clientset(t, &rest.Config{Host: fmt.Sprint("https://127.0.0.1:", node.Status.DaemonEndpoints.KubeletEndpoint.Port), TLSClientConfig: rest.TLSClientConfig{Insecure: true}})
	answer, _ := stranger.RESTClient().Get().AbsPath("containerLogs/default/a/main").DoRaw(ctx)
	g.Expect(string(answer)).To(ContainSubstring("only to an API server"))

	followed := must(pods.GetLogs("a", &corev1.PodLogOptions{Follow: true}).Stream(ctx))
	defer followed.Close()
	framework.Settle(t, c)
	g.Expect(c.Kubelet().Exit(ctx, key("default", "a"), 1)).To(Succeed())
	g.Expect(io.ReadAll(followed)).To(BeEquivalentTo("starting\nlistening on: 80\n"))
}

func TestNodesWaitForWhatAPodNeeds(t *testing.T) {
	g, _, c := borrow(t, nodePool)
	needy, waived := newPod("needy", ""), newPod("waived", "")
	for _, pod := range []*corev1.Pod{needy, waived} {
		pod.Spec.ServiceAccountName = "late"
		pod.Spec.Volumes = []corev1.Volume{{Name: "tls", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "late"}}}}
		pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "tls", MountPath: "/tls", ReadOnly: true}}
		pod.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "late"}}}}
	}
	framework.PodRule(t, c, kubelet.IgnoreMissing{Match: kubelet.Match{Name: "waived"}})
	framework.Create(t, c, needy, waived)
	g.Expect(settled(t, c, waived)).To(haveCondition("Ready", "True"))
	g.Expect(fresh(c, needy).Status.ContainerStatuses).To(ConsistOf(waitWith("ContainerCreating", `serviceaccount "late" not found`)))
	framework.Create(t, c, &corev1.ServiceAccount{ObjectMeta: named("default", "late")})
	g.Expect(settled(t, c, needy).Status.ContainerStatuses).To(ConsistOf(waitWith("ContainerCreating", `secret "late" not found`)))
	framework.Create(t, c, &corev1.Secret{ObjectMeta: named("default", "late")})
	g.Expect(settled(t, c, needy).Status.ContainerStatuses).To(ConsistOf(waitWith("CreateContainerConfigError", `configmap "late" not found`)))
	g.Expect(warningsAbout(c, "needy")).To(HaveLen(3))
	framework.Create(t, c, configMap("late"))
	g.Eventually(func() *corev1.Pod { return fresh(c, needy) }).Should(haveCondition("Ready", "True"), "it needs no Settle")
}

func TestNodesAdmitResizeAndExpirePods(t *testing.T) {
	g, ctx, c := borrow(t, nodePool)
	first, second, brief := newPod("first", ""), newPod("second", ""), newPod("brief", "")
	for _, pod := range []*corev1.Pod{first, second} {
		pod.Spec.NodeName, pod.Spec.Containers[0].Resources = "node-1", cpuRequest("40")
	}
	brief.Spec.ActiveDeadlineSeconds = ptr.To[int64](1)
	framework.Create(t, c, first, second, brief)
	g.Expect(settled(t, c, first)).To(haveCondition("Ready", "True"))
	g.Expect(fresh(c, second).Status).To(And(HaveField("Phase", corev1.PodFailed), HaveField("Reason", "OutOfcpu")))
	g.Eventually(func() string { return fresh(c, brief).Status.Reason }).Should(Equal("DeadlineExceeded"))
	if serverIsAtLeast(33) {
		more := client.RawPatch(types.StrategicMergePatchType, []byte(`{"spec":{"containers":[{"name":"main","resources":{"requests":{"cpu":"50"}}}]}}`))
		g.Expect(c.Client().SubResource("resize").Patch(ctx, first, more)).To(Succeed())
		g.Expect(settled(t, c, first).Status.ContainerStatuses[0].Resources.Requests.Cpu().String()).To(Equal("50"))
	}
}

func TestNodesLetAJobReplaceAPodThatWasNeverScheduled(t *testing.T) {
	g, ctx, c := borrow(t, nodePool)
	job := newJob("stuck", corev1.RestartPolicyNever)
	job.Spec.PodReplacementPolicy, job.Spec.Template.Spec.NodeSelector = ptr.To(batchv1.Failed), map[string]string{"no": "where"}
	framework.Create(t, c, job)
	framework.Settle(t, c)
	deleted := podsOf(c, "stuck")[0]
	g.Expect(c.Client().Delete(ctx, &deleted)).To(Succeed())
	g.Expect(settled(t, c, job).Status.Failed).To(BeEquivalentTo(1))
	g.Expect(podsOf(c, "stuck")).To(ConsistOf(HaveField("UID", Not(Equal(deleted.UID)))))
}

// The operator makes a pod, counts to 20 in its ConfigMap, and each time notes whether the pod runs.
func TestNodesLetNoMissingWatchPassByLuck(t *testing.T) {
	for name, watches := range map[string]bool{"with the watch": true, "without it": false} {
		t.Run(name, func(t *testing.T) {
			g, _, c := borrow(t, nodePool)
			startOperator(t, c, operator.Config{Setup: func(_ context.Context, mgr manager.Manager) error {
				b, cl := builder.ControllerManagedBy(mgr).For(&corev1.ConfigMap{}), mgr.GetClient()
				if watches {
					b.Watches(&corev1.Pod{}, &handler.EnqueueRequestForObject{})
				}
				return b.Complete(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
					app, pod := configMap("app"), newPod("app", "")
					if req.Name != "app" || cl.Get(ctx, req.NamespacedName, app) != nil {
						return reconcile.Result{}, nil
					}
					pod.Spec.NodeName = "node-1"
					if err := mgr.GetAPIReader().Get(ctx, req.NamespacedName, pod); err != nil {
						g.Expect(cl.Create(ctx, pod)).To(Succeed())
					}
					app.Data = map[string]string{"phase": string(pod.Status.Phase), "count": (app.Data["count"] + "|")[:min(len(app.Data["count"])+1, 20)]}
					return reconcile.Result{}, cl.Update(ctx, app)
				}))
			}})
			app := configMap("app")
			framework.Create(t, c, app)
			g.Expect(settled(t, c, app).Data["phase"] == "Running").To(Equal(watches))
			g.Expect(podsOf(c, "app")).To(ConsistOf(haveCondition("Ready", "True")))
		})
	}
}

func TestNodesServeAnOperatorThatNeverRests(t *testing.T) {
	g, _, c := borrow(t, nodePool)
	startOperator(t, c, operator.Config{Setup: reconciling(&appsv1.Deployment{}, func(ctx context.Context, cl client.Client, name string) {
		_ = poll.Until(ctx, func(ctx context.Context) error { // the test sees if it fails
			var d appsv1.Deployment
			if err := cl.Get(ctx, key("default", name), &d); err != nil || d.Status.ReadyReplicas > 0 {
				return nil
			}
			return errors.New("not ready")
		})
	})})
	web := newDeployment("web", 1)
	framework.Create(t, c, web)
	g.Expect(settled(t, c, web).Status.ReadyReplicas).To(BeEquivalentTo(1))
}
