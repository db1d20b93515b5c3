package replica

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/steadyenv/steadyenv/internal/base/harness"
)

// options returns our defaults as the user has edited them, with our hooks
// around whatever the user has set.
func (r *Replica) options() manager.Options {
	opts := manager.Options{
		Scheme:                        r.cfg.Cluster.Describe().Scheme,
		Metrics:                       metricsserver.Options{BindAddress: "0"},
		Controller:                    config.Controller{SkipNameValidation: ptr.To(true)},
		WebhookServer:                 r.server,
		LeaderElection:                r.cfg.Several,
		LeaderElectionID:              r.cfg.Lease,
		LeaderElectionNamespace:       metav1.NamespaceSystem,
		LeaderElectionReleaseOnCancel: true,
		RetryPeriod:                   ptr.To(200 * time.Millisecond),
	}
	if r.cfg.Options != nil {
		r.cfg.Options(&opts)
	}
	if opts.Controller.SkipNameValidation == nil {
		opts.Controller.SkipNameValidation = ptr.To(true)
	}
	if opts.LeaderElection && opts.LeaderElectionID == r.cfg.Lease && opts.LeaderElectionResourceLockInterface == nil {
		// The election is ours, so it needs none of the operator's permissions
		// and shows in no proxy. A user who names the lease gets the real thing.
		opts.LeaderElectionResourceLockInterface = &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: r.cfg.Lease},
			Client:     r.cfg.Cluster.Clients().CoordinationV1(),
			LockConfig: resourcelock.ResourceLockConfig{Identity: fmt.Sprintf("replica-%d-%s", r.cfg.Index, rand.String(5))},
		}
	}
	r.lease.Store(leaseOf(opts))
	// Scaffolded suites give the stock server the Env's address, which is the router's.
	if stock, ok := opts.WebhookServer.(*webhook.DefaultServer); ok || opts.WebhookServer == nil {
		if ok && stock.Options.WebhookMux != nil {
			r.server.mux = stock.Options.WebhookMux
		}
		if ok && stock.WebhookMux() != nil { // it has handlers already
			r.server.mux = stock.WebhookMux()
		}
		opts.WebhookServer = r.server
	}

	opts.Logger = r.cfg.Journal.Logger(opts.Logger)
	if opts.Controller.Logger.GetSink() != nil {
		opts.Controller.Logger = r.cfg.Journal.Logger(opts.Controller.Logger)
	}
	if r.cfg.Several {
		opts.Logger = opts.Logger.WithValues("replica", r.cfg.Index)
	}
	r.server.logger = opts.Logger
	base, logger := opts.BaseContext, opts.Logger
	opts.BaseContext = func() context.Context {
		ctx := context.Background()
		if base != nil {
			ctx = base()
		}
		return logr.NewContext(harness.With(ctx, r), logger)
	}
	r.guardCache(&opts)
	return opts
}

func leaseOf(opts manager.Options) (lease types.NamespacedName) {
	switch lock := opts.LeaderElectionResourceLockInterface; {
	case lock != nil:
		lease.Namespace, lease.Name, _ = strings.Cut(lock.Describe(), "/")
	case opts.LeaderElection:
		lease.Namespace, lease.Name = opts.LeaderElectionNamespace, opts.LeaderElectionID
	}
	return lease
}
