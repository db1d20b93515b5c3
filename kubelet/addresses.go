package kubelet

import (
	"net/netip"
	"sync"

	corev1 "k8s.io/api/core/v1"
)

// Both networks are reserved for tests, so no real host has these addresses.
var (
	nodeNetwork = netip.MustParsePrefix("198.18.0.0/16")
	podNetwork  = netip.MustParsePrefix("198.19.0.0/16")
)

// addresses gives out those of a network in turn, and begins again at its end.
type addresses struct {
	network netip.Prefix
	mu      sync.Mutex
	last    netip.Addr
}

func (a *addresses) next() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.last = a.last.Next(); !a.network.Contains(a.last) {
		a.last = a.network.Addr().Next()
	}
	return a.last.String()
}

// hasSimulatedHost reports whether a pod has run on a simulated node, even if that is gone.
func hasSimulatedHost(pod *corev1.Pod) bool {
	host, err := netip.ParseAddr(pod.Status.HostIP)
	return err == nil && nodeNetwork.Contains(host)
}
