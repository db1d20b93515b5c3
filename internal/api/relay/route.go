package relay

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"k8s.io/client-go/rest"
)

var running sync.Map // this process's relays, by host

// Host returns the host and port that a config talks to, or "".
func Host(cfg *rest.Config) string {
	u, _, err := rest.DefaultServerUrlFor(cfg)
	if err != nil {
		return ""
	}
	return u.Host
}

// Route is the way from a client to its server.
type Route struct {
	Server string // the host at the end
	relays []*Relay
}

// RouteTo follows a host through this process's relays.
func RouteTo(host string) Route {
	route := Route{Server: host}
	for {
		found, ok := running.Load(route.Server)
		if !ok {
			return route
		}
		r := found.(*Relay)
		route.Server, route.relays = r.upstream, append(route.relays, r)
	}
}

// Obstacle names a fault on the way that keeps back a resource's events, or returns "".
func (route Route) Obstacle(resource string) (fault string) {
	for _, r := range route.relays {
		if r.obstacle != nil {
			fault = cmp.Or(fault, r.obstacle(resource))
		}
	}
	return fault
}

// AwaitWrites returns when the server has answered every write that the relays have passed on.
func (route Route) AwaitWrites(ctx context.Context) (err error) {
	for _, r := range route.relays {
		err = errors.Join(err, r.writes.Wait(ctx))
	}
	return err
}
