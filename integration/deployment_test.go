package integration

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/await"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/api/kube"
)

func TestAwaitDeployment(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	cl, labels := c.Client(), map[string]string{"app": "operator"}
	meta := metav1.ObjectMeta{Namespace: "default", Name: "operator", Labels: labels}
	spec := corev1.PodSpec{Containers: []corev1.Container{{Name: "manager", Image: "a"}}}
	deployment := &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{ObjectMeta: meta, Spec: spec},
	}}
	pod := &corev1.Pod{ObjectMeta: meta, Spec: spec}
	hooks := validatingHooks("served", admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: "default", Name: "operator"}}, "secrets")
	framework.Create(t, c, deployment, pod, hooks, &corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{Selector: labels, Ports: []corev1.ServicePort{{Port: 443}}}})
	options := await.DeploymentOptions{StableFor: 50 * time.Millisecond}
	wait := func(ctx context.Context) error {
		return await.Deployment(ctx, c.RESTConfig(), key("default", "operator"), options)
	}

	g.Expect(wait(briefly(t))).To(failWith("generation 0, not 1"))
	deployment.Status = appsv1.DeploymentStatus{ObservedGeneration: 1, Replicas: 1, UpdatedReplicas: 1, ReadyReplicas: 1, AvailableReplicas: 1}
	g.Expect(cl.Status().Update(ctx, deployment)).To(Succeed())
	g.Expect(wait(briefly(t))).To(failWith("a pod is not ready"))
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	g.Expect(cl.Status().Update(ctx, pod)).To(Succeed())
	g.Expect(wait(briefly(t))).To(failWith("EndpointSlices of Service operator"))
	framework.Create(t, c, &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Namespace: "default", Name: "operator", Labels: map[string]string{discoveryv1.LabelServiceName: "operator"}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{"192.0.2.1"}, TargetRef: &corev1.ObjectReference{Name: pod.Name}}},
	})
	g.Expect(wait(briefly(t))).To(failWith("served."+group, "caBundle"))
	hooks.Webhooks[0].ClientConfig.CABundle = c.RESTConfig().CAData
	g.Expect(cl.Update(ctx, hooks)).To(Succeed())
	framework.Create(t, c, &corev1.Service{ObjectMeta: named("default", "alias"), Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeExternalName, ExternalName: "elsewhere.example.com", Selector: labels,
	}})
	g.Expect(wait(ctx)).To(Succeed())

	// A Service without endpoints counts unless Services leaves it out.
	framework.Create(t, c, &corev1.Service{ObjectMeta: named("default", "metrics"), Spec: corev1.ServiceSpec{Selector: labels, Ports: []corev1.ServicePort{{Port: 80}}}})
	g.Expect(wait(briefly(t))).To(failWith("EndpointSlices of Service metrics"))
	options.Services = []string{"operator"}
	g.Expect(wait(ctx)).To(Succeed())

	// A container that restarts between any two looks, and is ready at each.
	restarting := c.RESTConfig()
	restarting.Wrap(func(next http.RoundTripper) http.RoundTripper {
		restarts := int32(0)
		return kube.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			if strings.HasSuffix(req.URL.Path, "/pods") {
				restarts++
				pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "manager", Ready: true, RestartCount: restarts, LastTerminationState: corev1.ContainerState{
					Terminated: &corev1.ContainerStateTerminated{ExitCode: 1, Reason: "Error", Message: "network is unreachable"},
				}}}
				g.Expect(cl.Status().Update(ctx, pod)).To(Succeed())
			}
			return next.RoundTrip(req)
		})
	})
	g.Expect(await.Deployment(briefly(t), restarting, key("default", "operator"), options)).
		To(failWith("pod operator", "restarts", "exit code 1", "network is unreachable"))
	g.Expect(wait(ctx)).To(Succeed(), "earlier restarts do not count")
}
