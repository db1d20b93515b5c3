package workloads

import (
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// laggingService finds a Service whose ready endpoints are not its ready pods.
func (r *reader) laggingService(pods func() []corev1.Pod) string {
	endpoints := sync.OnceValue(func() []discoveryv1.EndpointSlice {
		return list(r, r.clients.DiscoveryV1().EndpointSlices("").List).Items
	})
	return first(list(r, r.clients.CoreV1().Services("").List).Items, func(service *corev1.Service) bool {
		if len(service.Spec.Selector) == 0 || service.Spec.Type == corev1.ServiceTypeExternalName {
			return false
		}
		want, have, selector := sets.New[types.UID](), sets.New[types.UID](), labels.SelectorFromSet(service.Spec.Selector)
		for _, pod := range pods() {
			published := service.Spec.PublishNotReadyAddresses && !hasEnded(&pod)
			if pod.Namespace == service.Namespace && pod.Status.PodIP != "" && (published || isReady(&pod)) && selector.Matches(labels.Set(pod.Labels)) {
				want.Insert(pod.UID)
			}
		}
		for _, slice := range endpoints() {
			for _, endpoint := range slice.Endpoints {
				if metav1.IsControlledBy(&slice, service) && endpoint.TargetRef != nil && ptr.Deref(endpoint.Conditions.Ready, true) {
					have.Insert(endpoint.TargetRef.UID)
				}
			}
		}
		return !want.Equal(have)
	})
}

// laggingVolume finds a volume that is reserved for a claim, where the two are not yet bound or released.
func (r *reader) laggingVolume() string {
	claims := sync.OnceValue(func() map[types.UID]corev1.PersistentVolumeClaim {
		byUID := map[types.UID]corev1.PersistentVolumeClaim{}
		for _, claim := range list(r, r.clients.CoreV1().PersistentVolumeClaims("").List).Items {
			byUID[claim.UID] = claim
		}
		return byUID
	})
	return first(list(r, r.clients.CoreV1().PersistentVolumes().List).Items, func(volume *corev1.PersistentVolume) bool {
		if volume.Spec.ClaimRef == nil || volume.Spec.ClaimRef.UID == "" {
			return false
		}
		claim, exists := claims()[volume.Spec.ClaimRef.UID]
		return exists && claim.Status.Phase == corev1.ClaimPending || !exists && volume.Status.Phase == corev1.VolumeBound
	})
}
