// Package running is a running cluster as the module's other packages see it.
// None of it is part of the public API.
package running

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/inforce"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/purge"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/base/testclock"
	"github.com/steadyenv/steadyenv/internal/control/blueprint"
	"github.com/steadyenv/steadyenv/internal/control/rewind"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/control/webhooks"
)

// ErrStopped is the cause for whatever is asked of a cluster after its Stop.
var ErrStopped = errors.New("the cluster has been stopped")

// Description is what is fixed about a cluster for as long as it runs.
type Description struct {
	Blueprint   *blueprint.Blueprint
	Dir, LogDir string
	Scheme      *kruntime.Scheme
	Config      *rest.Config // the admin's
	Clients     *kube.Clients
	Router      *webhooks.Router
	Backing     Backing
	Failures    catch.Reporter
	// AddNodes gives a cluster that has no nodes one on which every pod fits, with the workload controllers, until remove is called.
	// The controllers of endpoints run only if they are asked for.
	AddNodes func(ctx context.Context, withEndpoints bool) (remove func(context.Context) error, err error)
}

// Cluster is one running cluster. It is safe for concurrent use.
type Cluster struct {
	Checkpoints rewind.Checkpoints

	d         Description
	host      string
	serial    int64
	life      context.Context
	crds      *crdstate.Index
	clock     *testclock.Clock
	crdEpoch  atomic.Int64
	exclusive poll.Lock
	history   *history.Log
	secrets   *secrets.Known
	births    births
	test      *tap.Tap
	storage   *Storage
	refusal   error // why there is no storage

	mu      sync.Mutex
	members []member // the components
	closed  bool     // to new components
}

// Storage is the etcd that holds all of a cluster's data, and what works on it.
type Storage struct {
	Etcd *store.Store
	// Feed records its writes in the cluster's history.
	Feed *store.Feed
	// Rewinder resets the cluster. It may be used only inside [Exclusively].
	Rewinder *rewind.Rewinder
}

var serial atomic.Int64

// New returns a cluster whose servers are up. life ends, with the cause, when it stops or a server dies.
func New(ctx, life context.Context, d Description) (*Cluster, error) {
	c := &Cluster{
		d: d, host: tap.RouteTo(tap.Host(d.Config)).Server.Host, serial: serial.Add(1), life: life,
		crds: crdstate.NewIndex(d.Clients), clock: testclock.New(), exclusive: poll.NewLock(), history: history.NewLog(d.Blueprint.Name),
	}
	c.test, c.secrets = c.NewTap("the test", history.Test), secrets.Follow(c.history)
	server := &tap.Server{Host: c.host, Cluster: c.Name()}
	etcd, refusal := d.Backing.Storage()
	c.refusal = refusal
	if refusal == nil {
		head, err := etcd.Head(ctx)
		if err != nil {
			return nil, err
		}
		server.Storage = etcd
		c.storage = &Storage{Etcd: etcd, Feed: etcd.Follow(life, head, c.history, c.secrets.CatchUp), Rewinder: rewind.New(rewind.Cluster{
			Etcd: etcd, Config: d.Config, Prover: c.Prover(), CRDs: c.crds,
			Converting: d.Router.Converting, LeftAlone: c.KeysLeftAlone, CRDsChanged: func() { c.crdEpoch.Add(1) },
		})}
	}
	tap.Announce(life, server)
	return c, nil
}

// History returns the record of what has happened on the cluster.
func (c *Cluster) History() *history.Log { return c.history }

// Hider returns a hider for the values of every Secret that the cluster's history has ever shown, or that [Cluster.ReadSecrets] has
// found.
func (c *Cluster) Hider() secrets.Hider { return secrets.NewHider(c.secrets) }

// ReadSecrets tells the hider of the present Secrets. The history lacks those of an attached cluster, and those that are stored encrypted.
func (c *Cluster) ReadSecrets(ctx context.Context) {
	ctx, cancel := poll.Within(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	// A user who may not list them all still has those of the history hidden.
	if list, err := c.Clients().CoreV1().Secrets("").List(ctx, metav1.ListOptions{}); err == nil {
		for i := range list.Items {
			c.secrets.Add(&list.Items[i])
		}
	}
}

// NewTap returns the tap of a new actor.
func (c *Cluster) NewTap(name string, role history.Role) *tap.Tap {
	return tap.New(tap.Config{Actor: history.Actor{Name: name, Role: role}, History: c.history, Failures: c.d.Failures})
}

// Test returns the tap of the suite's own clients.
func (c *Cluster) Test() *tap.Tap { return c.test }

// TestConfig returns a copy of the admin's config whose requests are recorded as the test's.
func (c *Cluster) TestConfig() *rest.Config { return c.test.Link(c.life).Connect(c.d.Config) }

// Describe returns the cluster's description. What that points to must not be changed.
func (c *Cluster) Describe() Description { return c.d }

// Name returns the cluster's name.
func (c *Cluster) Name() string { return c.d.Blueprint.Name }

// Host returns the API server's host and port.
func (c *Cluster) Host() string { return c.host }

// Clients returns the admin's clients.
func (c *Cluster) Clients() *kube.Clients { return c.d.Clients }

// Router returns the router on the webhook address.
func (c *Cluster) Router() *webhooks.Router { return c.d.Router }

// Backing returns where the cluster's data and servers live.
func (c *Cluster) Backing() Backing { return c.d.Backing }

// CRDs returns the index of the cluster's CRDs.
func (c *Cluster) CRDs() *crdstate.Index { return c.crds }

// CRDEpoch changes whenever we have changed the cluster's CRDs.
func (c *Cluster) CRDEpoch() int64 { return c.crdEpoch.Load() }

// Clock returns the time of the cluster's operators.
func (c *Cluster) Clock() *testclock.Clock { return c.clock }

// Prover returns what waits for the API server's admission and authorisation.
func (c *Cluster) Prover() inforce.Prover {
	return inforce.Prover{Clients: c.d.Clients, Flags: c.d.Backing.Flags()}
}

// Purger returns what deletes from this cluster.
func (c *Cluster) Purger(ctx context.Context) purge.Purger {
	return purge.Purger{Clients: c.d.Clients, CRDs: c.crds, Bare: c.storage != nil || purge.IsBare(ctx, c.d.Clients)}
}

// Storage returns the cluster's, or why it is not ours. Only a cluster that has one can be reset, and has changes in its history.
func (c *Cluster) Storage() (*Storage, error) { return c.storage, c.refusal }

// Ended returns why the cluster no longer runs, or nil.
func (c *Cluster) Ended() error { return context.Cause(c.life) }

// ChangeCRDs calls change, and returns when the components work on what it has made of the CRDs.
func (c *Cluster) ChangeCRDs(ctx context.Context, change func() error) error {
	defer c.crdEpoch.Add(1)
	return c.whilePaused(ctx, KeepRunning, change)
}

// ConversionServed is called when an operator has begun to serve conversion. It
// returns when the caches and components that had to do without have caught up.
func (c *Cluster) ConversionServed(ctx context.Context) error {
	if c.storage != nil {
		if err := c.storage.Rewinder.CatchUp(ctx); err != nil {
			return err
		}
	}
	return c.whilePaused(ctx, KeepRunning, noChange)
}

// Holder is embedded in the public cluster type so that [Of] can find what is behind it.
type Holder struct{ cluster *Cluster }

// NewHolder returns a Holder of c.
func NewHolder(c *Cluster) Holder { return Holder{c} }

func (h Holder) heldCluster() *Cluster { return h.cluster }

// Public is a pointer to the public cluster type.
type Public interface {
	comparable
	heldCluster() *Cluster
}

var errNil = errors.New("the cluster is nil; has it been started?")

// Of returns what is behind a public cluster.
func Of[P Public](public P) (*Cluster, error) {
	var none P
	if public == none || public.heldCluster() == nil {
		return nil, errNil
	}
	return public.heldCluster(), nil
}

// All is [Of] for one or more clusters. It leaves out repeats.
func All[P Public](publics []P) (clusters []*Cluster, err error) {
	if len(publics) == 0 {
		return nil, errors.New("no cluster was given")
	}
	for _, public := range publics {
		c, err := Of(public)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(clusters, c) {
			clusters = append(clusters, c)
		}
	}
	return clusters, nil
}
