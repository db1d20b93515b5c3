// Package traffic watches the requests of one operator or controller: which
// are unanswered, how far each watch has come, and what was written.
package traffic

import (
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/request"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// Monitor sees the requests of the transports that it wraps.
type Monitor struct {
	activity poll.Counter
	// AnyLeaseIsAnElection is for programs that may not be built on client-go,
	// whose elections have no mark. Set it before the first request.
	AnyLeaseIsAnElection bool

	mu        sync.Mutex
	inFlight  map[*Request]struct{}
	watches   map[*Watch]struct{}
	refused   map[Scope]struct{}
	elections sets.Set[types.NamespacedName]
	writes    []Write
	written   int
}

// Request is a request that has not been answered yet.
type Request struct {
	request.Info
	Host string
}

func (r Request) String() string {
	return strings.TrimSpace(fmt.Sprintf("%s %s %s", r.Verb, r.Spelled(), path.Join(r.Namespace, r.Name)))
}

// New returns a monitor that has seen nothing.
func New() *Monitor {
	return &Monitor{elections: sets.Set[types.NamespacedName]{}, inFlight: map[*Request]struct{}{}, watches: map[*Watch]struct{}{}, refused: map[Scope]struct{}{}}
}

// Activity counts writes and watch events. Others add the work that they see.
func (m *Monitor) Activity() *poll.Counter { return &m.activity }

// Wrap returns next, observed.
func (m *Monitor) Wrap(next http.RoundTripper) http.RoundTripper {
	return kube.Around(next, func(req *http.Request) (*http.Response, error) { return m.roundTrip(next, req) })
}

func (m *Monitor) roundTrip(next http.RoundTripper, req *http.Request) (*http.Response, error) {
	r := &Request{request.Parse(req.Method, req.URL), req.URL.Host}
	if m.isElection(req, r.Info) {
		m.update(func() { m.elections.Insert(types.NamespacedName{Namespace: r.Namespace, Name: r.Name}) })
		return next.RoundTrip(req)
	}
	if req.Header.Get("Upgrade") != "" {
		return next.RoundTrip(req)
	}
	m.update(func() { m.inFlight[r] = struct{}{} })
	defer m.update(func() { delete(m.inFlight, r) })
	switch {
	case r.Verb == "watch":
		return m.watch(next, req, r)
	case request.Stores(req, r.Info):
		return m.write(next, req, r)
	}
	return next.RoundTrip(req)
}

// isElection recognises the renewals of a leader's lease, which never rest.
func (m *Monitor) isElection(req *http.Request, i request.Info) bool {
	return i.Resource.GroupResource() == coordinationv1.Resource("leases") && i.Name != "" && i.Verb != "watch" && i.Verb != "delete" &&
		(m.AnyLeaseIsAnElection || strings.HasSuffix(req.UserAgent(), "/leader-election"))
}

// Elections returns the leases with which leaders have been elected.
func (m *Monitor) Elections() []types.NamespacedName {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.elections.UnsortedList()
}

func (m *Monitor) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
}

// InFlight returns the requests that have not been answered.
func (m *Monitor) InFlight() (requests []Request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for r := range m.inFlight {
		requests = append(requests, *r)
	}
	return requests
}

// Watches returns the open watches.
func (m *Monitor) Watches() []*Watch {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.watches))
}

// Refused counts the scopes that cannot be watched, because they are forbidden or do not exist.
func (m *Monitor) Refused() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.refused)
}
