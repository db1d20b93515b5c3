package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/run/grants"
	"github.com/steadyenv/steadyenv/internal/run/reset"
)

// RBAC names the permissions that a project ships, and who has them.
type RBAC struct {
	// Paths are files or directories with roles, bindings and service accounts.
	// They may be an OLM bundle's manifests, and a kustomization decides what is in a directory.
	// If they hold no binding, every role in them is bound to the identity.
	Paths []string
	// ServiceAccount is the identity. By default it is the only one that Paths
	// define or bind, or a new one if they have no binding.
	ServiceAccount client.ObjectKey
	// User and Groups are the identity instead of a service account.
	User   string
	Groups []string
}

// Bind applies RBAC manifests, and returns the identity's config once they are
// in force. An operator that runs with it fails on a missing verb. The objects
// stay, through a Reset too, since other tests may share them. A pool removes
// them when it takes the cluster back.
//
// If another project on the cluster has used the same names for other rules,
// this one's objects get a suffix, so that each project has its own permissions.
// Webhooks that no operator serves yet are passed over, by writing to etcd.
func Bind(ctx context.Context, c *cluster.Cluster, r RBAC) (cfg *rest.Config, err error) {
	rc, err := running.Of(c)
	if err != nil {
		return nil, fmt.Errorf("binding RBAC: %w", err)
	}
	ctx, cancel := poll.ByDefault(ctx, time.Minute)
	defer cancel()
	on := []*running.Cluster{rc}
	err = running.Do(ctx, "binding RBAC", on, func(ctx context.Context) error {
		return running.Exclusively(ctx, on, func() (err error) {
			cfg, err = r.bind(ctx, rc)
			return err
		})
	})
	return cfg, err
}

func (r RBAC) bind(ctx context.Context, c *running.Cluster) (*rest.Config, error) {
	shipped, err := grants.Load(c.Loading(ctx), r.Paths)
	if err != nil {
		return nil, err
	}
	id, objects, err := grants.Resolve(shipped, grants.Identity{User: r.User, Groups: r.Groups, Account: r.ServiceAccount})
	if err != nil {
		return nil, err
	}
	if id, err = grants.Separate(ctx, c.Clients(), objects, id, r.User == "" && r.ServiceAccount.Name == ""); err != nil {
		return nil, err
	}
	keys, err := grants.Apply(ctx, c, objects)
	if err := errors.Join(err, reset.Pin(ctx, c, keys)); err != nil {
		return nil, err
	}
	if id.User != "" {
		return c.Backing().ActAs(id.User, id.Groups)
	}
	return grants.AccountConfig(ctx, c, id.Account)
}

const maxDenials = 100

// noteDenial reports each refusal once, since informers and reconcilers repeat them without end.
func (l *lifecycle) noteDenial(r *history.Record) {
	if !r.Request.Denied() {
		return
	}
	l.update(func() {
		if slices.Contains(l.denials, r.Request.Message) {
			l.deniedAgain = l.deniedAgain || !facts.IsEvent(r.Request.Object)
			return
		}
		l.denials = append(l.denials[max(0, len(l.denials)+1-maxDenials):], r.Request.Message)
		if !l.allowDenied {
			l.failures.Add(fmt.Errorf("%s was denied a request: %s", l.describe(), r.Request.Message))
		}
	})
}

// denied fails a start that would otherwise wait for a cache that cannot fill. An operator may get over a request that it makes only once, and over a lost event.
func (l *lifecycle) denied() (err error) {
	l.update(func() {
		if !l.allowDenied && l.deniedAgain {
			err = errors.New("it lacks permissions")
		}
	})
	return err
}
