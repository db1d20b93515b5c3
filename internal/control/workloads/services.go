package workloads

import (
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/steadyenv/steadyenv/internal/control/podlife"
)

// findServices finds those whose ready endpoints are not their ready pods.
func (r *reader) findServices(pods source[corev1.Pod]) {
	published := sourceOf[discoveryv1.EndpointSlice](r, discoveryv1.Resource("endpointslices"), r.clients.DiscoveryV1().EndpointSlices("").List)
	find(r, endpointSlices, batched, sourceOf[corev1.Service](r, corev1.Resource("services"), r.clients.CoreV1().Services("").List), func(service *corev1.Service) lag {
		if len(service.Spec.Selector) == 0 || service.Spec.Type == corev1.ServiceTypeExternalName {
			return upToDate
		}
		want, have, selector := sets.New[types.UID](), sets.New[types.UID](), labels.SelectorFromSet(service.Spec.Selector)
		for _, pod := range pods.items() {
			anyway := service.Spec.PublishNotReadyAddresses && !podlife.HasEnded(&pod)
			if pod.Namespace == service.Namespace && pod.Status.PodIP != "" && (anyway || isReady(&pod)) && selector.Matches(labels.Set(pod.Labels)) {
				want.Insert(pod.UID)
			}
		}
		for _, slice := range published.items() {
			for _, endpoint := range slice.Endpoints {
				if metav1.IsControlledBy(&slice, service) && endpoint.TargetRef != nil && ptr.Deref(endpoint.Conditions.Ready, true) {
					have.Insert(endpoint.TargetRef.UID)
				}
			}
		}
		return perhaps.when(!want.Equal(have))
	})
}
