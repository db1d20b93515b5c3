// Package site is the part of a cluster that operators and the test framework
// work with, and that is no part of the public API.
package site

import (
	"context"
	"slices"
	"sync"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/crdstate"
	"github.com/steadyenv/steadyenv/internal/failure"
	"github.com/steadyenv/steadyenv/internal/kube"
	"github.com/steadyenv/steadyenv/internal/purge"
	"github.com/steadyenv/steadyenv/internal/webhooks"
)

// Site describes one running cluster.
type Site struct {
	Name        string
	Dir, LogDir string
	Attached    bool
	Env         *envtest.Environment
	Config      *rest.Config
	Clients     *kube.Clients
	CRDs        *crdstate.Index
	Failures    *failure.Log
	Router      *webhooks.Router
	// ConversionServed is called when an operator has begun to serve conversion.
	ConversionServed func(context.Context) error
	// AwaitNamespace waits for what the controllers put into a new namespace.
	AwaitNamespace func(ctx context.Context, name string) error
	// Died returns the error of a server that has exited, or nil.
	Died func() error
	// StartVersion is the resource version when the cluster became ready.
	StartVersion string
	// Users guards Env.AddUser, whose CA counts serial numbers unlocked.
	Users sync.Mutex

	mu      sync.Mutex
	tenants []Tenant
}

// Purger returns what deletes from this cluster.
func (s *Site) Purger() purge.Purger {
	return purge.Purger{Clients: s.Clients, CRDs: s.CRDs, Ours: !s.Attached}
}

// Tenant is an operator on the cluster.
type Tenant interface {
	Name() string
	Stop(context.Context) error
	// Pause stops it, and returns what starts it again as it was.
	Pause(context.Context) (resume func(context.Context) error, err error)
	// Notes returns lines for a failed test's diagnostics.
	Notes() []string
}

// Admit adds a tenant, until [Site.Dismiss].
func (s *Site) Admit(t Tenant) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.tenants, t) {
		s.tenants = append(s.tenants, t)
	}
}

// Dismiss removes a tenant.
func (s *Site) Dismiss(t Tenant) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tenants = slices.DeleteFunc(s.tenants, func(other Tenant) bool { return other == t })
}

// Tenants returns the tenants in the order they came.
func (s *Site) Tenants() []Tenant {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.tenants)
}

var live struct {
	sync.Mutex
	sites []*Site
}

// Open lists the site in [Live], until [Site.Close].
func (s *Site) Open() {
	live.Lock()
	defer live.Unlock()
	live.sites = append(live.sites, s)
}

// Close takes the site off the list.
func (s *Site) Close() {
	live.Lock()
	defer live.Unlock()
	live.sites = slices.DeleteFunc(live.sites, func(other *Site) bool { return other == s })
}

// IsOpen reports whether the cluster is running.
func (s *Site) IsOpen() bool { return slices.Contains(Live(), s) }

// Live returns this process's running clusters.
func Live() []*Site {
	live.Lock()
	defer live.Unlock()
	return slices.Clone(live.sites)
}

// Holder is embedded in the public cluster type so that [Of] can find its site.
type Holder struct{ site *Site }

// Hold returns a Holder of s.
func Hold(s *Site) Holder { return Holder{s} }

func (h Holder) heldSite() *Site { return h.site }

// Of returns the site of a cluster.
func Of(c interface{ heldSite() *Site }) *Site { return c.heldSite() }
