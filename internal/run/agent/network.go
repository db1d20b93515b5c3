package agent

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/steadyenv/steadyenv/internal/host/ports"
)

// Mounts returns the variable that leads each path, and all below it, to its value.
func Mounts(mounts map[string]string) string {
	variable := "STEADYENV_MOUNTS="
	for _, from := range longestFirst(mounts) {
		variable += path.Clean(from) + "\n" + mounts[from] + "\n"
	}
	return variable
}

func longestFirst(m map[string]string) []string {
	return slices.SortedFunc(maps.Keys(m), func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
}

// Network is the network as one operator sees it, across its restarts. It is safe for concurrent use.
type Network struct {
	// Hosts has the stand-in for each pattern of host:port.
	Hosts map[string]string
	// Namespace is the one in which a name without a dot is a Service.
	Namespace string

	mu sync.Mutex
	// moved has the free port that each fixed port has become.
	moved    map[int]int
	reserved ports.Set
	// names has those that have been looked up. The address of the one at index i is aliases plus i.
	names []string
}

// aliases is where the addresses of mapped names begin. They only tell the names apart, and are never dialled.
var aliases = netip.MustParseAddr("127.77.0.0").As4()

// Check returns an error unless each host is a pattern that leads to loopback.
func Check(hosts map[string]string) error {
	for pattern, standIn := range hosts {
		if _, err := path.Match(pattern, ""); err != nil || !strings.Contains(pattern, ":") {
			return fmt.Errorf("the host %q is no pattern of the form HOST:PORT, such as api.example.com:443 or *:6379", pattern)
		}
		if host, port, _ := net.SplitHostPort(standIn); !isLocal(host) || port == "" {
			return fmt.Errorf("the stand-in for %s must be a HOST:PORT on loopback, which %q is not", pattern, standIn)
		}
	}
	return nil
}

func isLocal(host string) bool {
	ip := net.ParseIP(host)
	return host == "" || strings.EqualFold(host, "localhost") || ip.IsLoopback() || ip.IsUnspecified()
}

// Move has a fixed port become the given one.
func (n *Network) Move(fixed, free int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.move(fixed, free)
}

func (n *Network) move(fixed, free int) {
	if n.moved == nil {
		n.moved = map[int]int{}
	}
	n.moved[fixed], n.moved[free] = free, free
}

// Address returns the address that a fixed port has become, or "".
func (n *Network) Address(fixed int) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.moved[fixed] == 0 {
		return ""
	}
	return ports.Address(n.moved[fixed])
}

// Release frees the ports.
func (n *Network) Release() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.reserved.Release()
}

func (n *Network) listen(address string) (string, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	_, port, _ := net.SplitHostPort(address)
	fixed, _ := strconv.Atoi(port)
	if fixed != 0 && n.moved[fixed] == 0 {
		free, err := n.reserved.Reserve()
		if err != nil {
			return "", err
		}
		n.move(fixed, free)
	}
	return ports.Address(n.moved[fixed]), nil
}

// dial returns where an address leads, or "" if it is refused, and the address as the operator has named it.
func (n *Network) dial(address, api string) (routed, named string) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host, port = address, "0" // a raw socket has no port
	}
	n.mu.Lock()
	if ip := net.ParseIP(host).To4(); ip != nil && [2]byte(ip) == [2]byte(aliases[:]) && int(ip[2])<<8+int(ip[3]) < len(n.names) {
		host = n.names[int(ip[2])<<8+int(ip[3])]
	}
	n.mu.Unlock()
	named = net.JoinHostPort(host, port)
	standIn := n.standIn(host, port, api)
	if standIn == "" && isLocal(host) {
		fixed, _ := strconv.Atoi(port)
		// An address without a host is that of a pod which has none yet. It must not lead to a server of the user's on that port.
		if standIn = n.Address(fixed); host != "" {
			standIn = cmp.Or(standIn, address)
		}
	}
	return standIn, named
}

// lookup returns the address of a name, or "" if it is refused.
func (n *Network) lookup(host, api string) string {
	if isLocal(host) {
		return ports.Loopback
	}
	if n.standIn(host, "", api) == "" {
		return ""
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if !slices.Contains(n.names, host) {
		n.names = append(n.names, host)
	}
	i := slices.Index(n.names, host)
	return net.IPv4(aliases[0], aliases[1], byte(i>>8), byte(i)).String()
}

// standIn takes the longest pattern that matches, at any port if none is given. No wildcard matches a host on loopback.
func (n *Network) standIn(host, port, api string) string {
	host = strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(host), "."), ".cluster.local")
	spellings := []string{host, host + ".cluster.local"}
	if strings.Count(host, ".") < 2 { // a pod's resolver completes the name of a Service
		service := host + ".svc"
		if !strings.Contains(host, ".") {
			service = host + "." + n.Namespace + ".svc"
		}
		spellings = append(spellings, service, service+".cluster.local")
	}
	if slices.Contains(spellings, "kubernetes.default.svc") {
		return api
	}
	for _, pattern := range longestFirst(n.Hosts) {
		colon := strings.LastIndex(pattern, ":")
		hostPattern := strings.ToLower(strings.Trim(pattern[:colon], "[]"))
		portFits, _ := path.Match(pattern[colon+1:], port)
		if (portFits || port == "") && slices.ContainsFunc(spellings, func(name string) bool {
			fits, _ := path.Match(hostPattern, name)
			return fits && (!isLocal(host) || hostPattern == host)
		}) {
			return n.Hosts[pattern]
		}
	}
	return ""
}
