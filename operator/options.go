package operator

import (
	"context"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

// options returns our defaults as the user has edited them, with our hooks
// around whatever the user has set.
func (r *replica) options() manager.Options {
	o := r.operator
	opts := manager.Options{
		Scheme:                        o.scheme,
		Metrics:                       metricsserver.Options{BindAddress: "0"},
		Controller:                    config.Controller{SkipNameValidation: ptr.To(true)},
		WebhookServer:                 r.server,
		LeaderElection:                o.cfg.Replicas > 1,
		LeaderElectionID:              o.lease,
		LeaderElectionNamespace:       metav1.NamespaceSystem,
		LeaderElectionReleaseOnCancel: true,
		RetryPeriod:                   ptr.To(200 * time.Millisecond),
	}
	if o.cfg.Options != nil {
		o.cfg.Options(&opts)
	}
	if opts.Controller.SkipNameValidation == nil {
		opts.Controller.SkipNameValidation = ptr.To(true)
	}
	if opts.LeaderElection && opts.LeaderElectionID == o.lease && opts.LeaderElectionResourceLockInterface == nil {
		// The election is ours, so it needs none of the operator's permissions
		// and shows in no proxy. A user who names the lease gets the real thing.
		o.usedLease.Store(true)
		opts.LeaderElectionResourceLockInterface = &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: o.lease},
			Client:     o.base.site.Clients.CoordinationV1(),
			LockConfig: resourcelock.ResourceLockConfig{Identity: fmt.Sprintf("replica-%d-%s", r.index, rand.String(5))},
		}
	}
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

	opts.Logger = o.journal.logger(opts.Logger)
	if opts.Controller.Logger.GetSink() != nil {
		opts.Controller.Logger = o.journal.logger(opts.Controller.Logger)
	}
	if o.cfg.Replicas > 1 {
		opts.Logger = opts.Logger.WithValues("replica", r.index)
	}
	r.server.logger = opts.Logger
	base, logger := opts.BaseContext, opts.Logger
	opts.BaseContext = func() context.Context {
		ctx := context.Background()
		if base != nil {
			ctx = base()
		}
		return logr.NewContext(withReplica(ctx, r), logger)
	}
	r.guardCache(&opts)
	return opts
}
