package nodesim

import (
	"net/netip"
	"sync"
)

// These networks are reserved for tests, so no real host has these addresses.
var (
	nodeNetwork     = netip.MustParsePrefix("198.18.0.0/17")
	balancerNetwork = netip.MustParsePrefix("198.18.128.0/17")
	podNetwork      = netip.MustParsePrefix("198.19.0.0/16")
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
	a.last = a.last.Next()
	if !a.network.Contains(a.last) {
		a.last = a.network.Addr().Next()
	}
	return a.last.String()
}

func isIn(network netip.Prefix, address string) bool {
	parsed, err := netip.ParseAddr(address)
	return err == nil && network.Contains(parsed)
}
