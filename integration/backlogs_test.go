package integration

import (
	"context"
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/steadyenv/steadyenv/await"
	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/api/history"
	inside "github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/kubelet"
	"github.com/steadyenv/steadyenv/operator"
)

func TestSettleWakesControllersThatWereRefused(t *testing.T) {
	g, ctx, c := borrow(t, nodePool)
	none := corev1.ResourceList{corev1.ResourcePods: resource.MustParse("0")}
	full := quota("default", none)
	framework.Create(t, c, full)
	g.Expect(await.Quota(ctx, c.RESTConfig(), key("default", "limit"), none)).To(Succeed())
	web, db, job := newDeployment("web", 2), newStatefulSet("db", 2), newJob("job", corev1.RestartPolicyNever)
	agent := &appsv1.DaemonSet{ObjectMeta: named("default", "agent"), Spec: appsv1.DaemonSetSpec{Selector: newDeployment("agent", 0).Spec.Selector, Template: podTemplate("agent", "")}}
	framework.Create(t, c, web, db, job, agent)
	pods := func() []int {
		framework.Settle(t, c)
		return []int{len(podsOf(c, "web")), len(podsOf(c, "db")), len(podsOf(c, "job")), len(podsOf(c, "agent"))}
	}
	// Each refusal doubles a controller's back-off, so these take it far beyond any silence that Settle waits for.
	for i := range 4 {
		g.Expect(pods()).To(HaveEach(0), "a refusal that stands lets Settle return, in round %d", i)
	}
	startOperator(t, c, operator.Config{Setup: idle(&appsv1.StatefulSet{})})
	framework.Checkpoint(t, c)
	framework.Rewind(t, c)
	framework.Reset(t, c)
	g.Expect(c.Client().Delete(ctx, full)).To(Succeed())
	g.Expect(pods()).To(Equal([]int{2, 2, 1, 3}))
}

func TestSettleWakesTheGarbageCollectorOnceAWebhookIsGone(t *testing.T) {
	g, ctx, c := borrow(t, managedPool)
	owner := configMap("owner")
	dependent := configMap("dependent")
	dependent.Labels = appLabels("guarded")
	ownedBy(g, c, owner, dependent)
	// It cannot be called, since the cluster has no such Service.
	hook := validatingHooks("down", admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: "default", Name: "none"}}, "configmaps")
	hook.Webhooks[0].Rules[0].Operations, hook.Webhooks[0].ObjectSelector = []admissionv1.OperationType{admissionv1.Delete}, &metav1.LabelSelector{MatchLabels: dependent.Labels}
	framework.Create(t, c, hook)
	g.Expect(c.Client().Delete(ctx, owner)).To(Succeed())
	framework.Settle(t, c)
	g.Expect(get(c.Client(), dependent)()).To(Succeed(), "the refusal stands")

	log, began := must(inside.Of(c)).History(), history.Now()
	g.Eventually(func() (waited time.Duration) {
		var tries []time.Time
		records, _ := log.Since(began)
		for _, r := range records {
			if r.Request != nil && r.Request.Verb == "delete" && r.Request.Name == "dependent" {
				tries = append(tries, r.Time)
			}
		}
		if len(tries) < 2 {
			return 0
		}
		return tries[len(tries)-1].Sub(tries[len(tries)-2])
	}).Should(BeNumerically(">", time.Second), "its back-off has grown")
	g.Expect(c.Client().Delete(ctx, hook)).To(Succeed())
	framework.Settle(t, c)
	g.Expect(get(c.Client(), dependent)()).To(beNotFound())
}

func TestSettleNamesWorkThatAControllerDoesNotDo(t *testing.T) {
	g, ctx, c := borrow(t, nodePool)
	framework.Settle(t, c)
	manager := fmt.Sprint(onlyProcess(g, c, "kube-controller-manager").PID)
	g.Expect(command(t, "sh", "-c", "kill -STOP "+manager).Run()).To(Succeed())
	defer func() { g.Expect(command(t, "sh", "-c", "kill -CONT "+manager).Run()).To(Succeed()) }()
	g.Expect(c.Client().Create(ctx, newDeployment("web", 1))).To(Succeed())
	ctx, cancel := context.WithTimeout(ctx, 7*time.Second)
	defer cancel()
	g.Expect(operator.Settle(ctx, c)).To(failWith("deployment-controller has yet to act on Deployment default/web"))
}

// The controller counts a terminating pod as failed, and waits 10 s before it makes the next.
func TestSettleWaitsOutAJobsBackOff(t *testing.T) {
	g, ctx, c := borrow(t, nodePool)
	job := newJob("job", corev1.RestartPolicyNever)
	framework.PodRule(t, c, kubelet.HoldTermination{})
	g.Expect(c.Client().Create(ctx, job)).To(Succeed())
	framework.Settle(t, c)
	g.Expect(c.Client().Delete(ctx, &podsOf(c, "job")[0])).To(Succeed())
	g.Expect(settled(t, c, job).Status).To(And(HaveField("Failed", int32(1)), HaveField("Active", int32(1))))
}

func TestSettleWaitsForANamedAutoscaler(t *testing.T) {
	takeTurn(t)
	g, c, web := NewWithT(t), start(t, cluster.Config{Nodes: 1, Controllers: []string{"horizontal-pod-autoscaler-controller"}}), newDeployment("web", 1)
	scaler := &autoscalingv2.HorizontalPodAutoscaler{ObjectMeta: named("default", "web"), Spec: autoscalingv2.HorizontalPodAutoscalerSpec{
		ScaleTargetRef: autoscalingv2.CrossVersionObjectReference{APIVersion: "apps/v1", Kind: "Deployment", Name: "web"}, MinReplicas: ptr.To[int32](2), MaxReplicas: 5,
	}}
	framework.Create(t, c, web, scaler)
	g.Expect(settled(t, c, web).Status.ReadyReplicas).To(BeEquivalentTo(2))
	g.Expect(patch(c, scaler, `{"spec":{"minReplicas":3}}`)).To(Succeed())
	g.Expect(settled(t, c, web).Status.ReadyReplicas).To(BeEquivalentTo(3))
}
