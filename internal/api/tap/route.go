package tap

import (
	"cmp"
	"context"
	"sync"

	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

// hosts has this process's doors and servers. An operator may get an address from anywhere,
// such as a kubeconfig in a Secret, so the host is all that tells where a request goes.
var hosts sync.Map

// Host returns the host and port that a config talks to, or "".
func Host(cfg *rest.Config) string {
	u, _, err := rest.DefaultServerUrlFor(cfg)
	if err != nil {
		return ""
	}
	return u.Host
}

// Server is an API server.
type Server struct {
	Host string
	// Cluster is empty for a server that belongs to no cluster of this process.
	Cluster string
	// Storage is nil if that is out of our reach.
	Storage Storage
}

// Storage is what faults need of a server's etcd.
type Storage interface {
	// Head returns the revision of the last write.
	Head(context.Context) (history.Revision, error)
	// Touch gives an object a new version and changes nothing else, as far as the object exists.
	Touch(context.Context, history.Object) error
}

// Announce makes a server known until life ends, unless its host is known already.
func Announce(life context.Context, s *Server) {
	hosts.LoadOrStore(s.Host, s)
	context.AfterFunc(life, func() { hosts.CompareAndDelete(s.Host, s) })
}

// Route is the way from a client to its server.
type Route struct {
	Server Server
	doors  []*Door
}

// RouteTo follows a host through this process's doors.
func RouteTo(host string) (route Route) {
	for {
		found, _ := hosts.Load(host)
		switch found := found.(type) {
		case *Door:
			host, route.doors = found.target.Host, append(route.doors, found)
			continue
		case *Server:
			route.Server = *found
		}
		route.Server.Host = host
		return route
	}
}

// Cluster returns the name of the cluster at the end, or else the server's host.
func (route Route) Cluster() string { return cmp.Or(route.Server.Cluster, route.Server.Host) }

// Obstacle returns a fault between the exchange's actor and its server that keeps back the exchange's resource, or nil.
func (x *Exchange) Obstacle() *Injection {
	fault := x.tap.Obstacle(x.Resource)
	for _, door := range x.Route.doors {
		fault = cmp.Or(fault, door.link.tap.Obstacle(x.Resource))
	}
	return fault
}

// Blocking returns a partition or a hold that is in effect between the tap's actor and a host, or nil.
func (t *Tap) Blocking(host string) *Injection {
	for _, door := range RouteTo(host).doors {
		if fault := door.link.tap.Blocking(""); fault != nil {
			return fault
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, i := range t.active {
		// Only a hold has both hooks, since it also keeps back the events that are queued already. A skew has only OnEvent.
		if i.rule.Total || i.rule.OnEvent != nil && i.rule.OnOpen != nil {
			return i
		}
	}
	return nil
}
