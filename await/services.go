package await

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/steadyenv/steadyenv/internal/api/hooklist"
)

// reachable checks the way from the API server to the pods.
func (r rollout) reachable(ctx context.Context, d *appsv1.Deployment, pods []corev1.Pod) error {
	services := r.services
	if services == nil {
		list, err := r.clients.CoreV1().Services(d.Namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, s := range list.Items {
			// These get no endpoints, whatever their selector says.
			if s.Spec.Type != corev1.ServiceTypeExternalName && s.DeletionTimestamp == nil && len(s.Spec.Selector) > 0 && labels.SelectorFromSet(s.Spec.Selector).Matches(labels.Set(d.Spec.Template.Labels)) {
				services = append(services, s.Name)
			}
		}
	}
	for _, service := range services {
		if err := r.routes(ctx, service, pods); err != nil {
			return err
		}
	}
	if len(services) == 0 {
		return nil
	}
	hooks, err := hooklist.All(ctx, r.clients, r.crds)
	for _, hook := range hooks {
		if s := hook.Config.Service; s != nil && s.Namespace == d.Namespace && slices.Contains(services, s.Name) && len(hook.Config.CABundle) == 0 {
			return fmt.Errorf("%s has no caBundle yet", hook.What)
		}
	}
	return err
}

func (r rollout) routes(ctx context.Context, service string, pods []corev1.Pod) error {
	list, err := r.clients.DiscoveryV1().EndpointSlices(r.key.Namespace).List(ctx, metav1.ListOptions{
		LabelSelector: labels.Set{discoveryv1.LabelServiceName: service}.String(),
	})
	if err != nil {
		return err
	}
	var ready []discoveryv1.Endpoint
	for _, slice := range list.Items {
		ready = append(ready, slices.DeleteFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool { return !ptr.Deref(e.Conditions.Ready, true) })...)
	}
	for _, pod := range pods {
		if !slices.ContainsFunc(ready, func(e discoveryv1.Endpoint) bool {
			return e.TargetRef != nil && e.TargetRef.Name == pod.Name || slices.Contains(e.Addresses, pod.Status.PodIP)
		}) {
			return fmt.Errorf("pod %s is not a ready endpoint in the EndpointSlices of Service %s", pod.Name, service)
		}
	}
	return nil
}
