package nodesim

import (
	"context"
	"net/netip"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/control/podlife"
)

// balancerChore gives a Service of type LoadBalancer an address, as a cloud would.
// One with a class is another controller's, and one that is annotated as not ready waits.
func (s *Simulator) balancerChore(service *corev1.Service) chore {
	ready, err := strconv.ParseBool(strings.TrimSpace(service.Annotations[podlife.ReadyAnnotation]))
	if service.Spec.Type != corev1.ServiceTypeLoadBalancer || service.Spec.LoadBalancerClass != nil || service.DeletionTimestamp != nil ||
		len(service.Status.LoadBalancer.Ingress) > 0 || err == nil && !ready {
		return chore{}
	}
	return chore{do: func(ctx context.Context) error {
		service := service.DeepCopy()
		address, err := netip.ParseAddr(service.Spec.LoadBalancerIP)
		ingress := corev1.LoadBalancerIngress{IP: address.String()}
		if err != nil {
			ingress.IP = s.balancerAddresses.next()
		}
		service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{ingress}
		_, err = s.clients.CoreV1().Services(service.Namespace).UpdateStatus(ctx, service, metav1.UpdateOptions{})
		return client.IgnoreNotFound(err)
	}}
}
