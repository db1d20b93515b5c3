package search

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/control/rewind"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/report/blame"
	"github.com/steadyenv/steadyenv/operator"
)

// Lab is a cluster that is set up for runs, one at a time.
type Lab struct {
	cfg     *Config
	learnt  *learnt
	cluster *cluster.Cluster
	running *running.Cluster
	storage *running.Storage
	client  client.WithWatch
	// restConfig is nil unless RESTConfigFor has given one.
	restConfig    *rest.Config
	popCheckpoint func()

	// handle is the operator that was started last, from started. It serves run after run.
	handle  operator.Handle
	started *Operator
	// careful is set for runs that sit out every wait.
	careful bool
}

// openLab makes the cluster's present state the one that each run starts from.
func openLab(ctx context.Context, c *cluster.Cluster, cfg *Config, learnt *learnt) (_ *Lab, err error) {
	l := &Lab{cfg: cfg, learnt: learnt, cluster: c}
	if l.running, err = running.Of(c); err != nil {
		return nil, err
	}
	if l.storage, err = l.running.Storage(); err != nil {
		return nil, fmt.Errorf("each trial needs a Reset, which is %w", err)
	}
	if cfg.RESTConfigFor != nil {
		if l.restConfig, err = cfg.RESTConfigFor(ctx, c); err != nil {
			return nil, fmt.Errorf("RESTConfigFor: %w", err)
		}
	}
	admin := l.running.TestConfig()
	admin.QPS = -1
	admin.Wrap(l.awaitWebhooks)
	if l.client, err = client.NewWithWatch(admin, client.Options{Scheme: c.Scheme(), Mapper: c.Client().RESTMapper()}); err != nil {
		return nil, err
	}
	if l.popCheckpoint, err = cluster.PushCheckpoint(ctx, c); err != nil {
		return nil, err
	}
	return l, nil
}

// awaitWebhooks keeps a step's writes waiting while the operator, which may have to admit them, is being restarted.
func (l *Lab) awaitWebhooks(next http.RoundTripper) http.RoundTripper {
	return kube.Around(next, func(req *http.Request) (*http.Response, error) {
		if l.handle != nil && req.Method != http.MethodGet {
			_ = l.handle.WaitReady(req.Context()) // an operator that stays down shows in the run
		}
		return next.RoundTrip(req)
	})
}

// Cluster returns the lab's.
func (l *Lab) Cluster() *cluster.Cluster { return l.cluster }

// Replays reports whether the search runs only one case.
func (l *Lab) Replays() bool { return l.cfg.Replay != "" }

// close leaves the cluster as it was found.
func (l *Lab) close(ctx context.Context) error {
	defer l.popCheckpoint()
	ctx = context.WithoutCancel(ctx)
	l.discardOperator(ctx)
	return cluster.Reset(ctx, l.cluster)
}

// rewind leaves the operator down, and the cluster in its first state.
func (l *Lab) rewind(ctx context.Context) error {
	// A Reset that is cut off would leave the cluster's controllers stopped.
	ctx = context.WithoutCancel(ctx)
	if l.handle != nil {
		l.handle.Kill()
	}
	if cluster.Reset(ctx, l.cluster) == nil {
		return nil
	}
	// The operator may not have ended, for example.
	l.discardOperator(ctx)
	return cluster.Reset(ctx, l.cluster)
}

// start starts an operator anew, with the handle that there is if that is of the same one.
func (l *Lab) start(ctx context.Context, o *Operator) error {
	if l.started == o {
		_ = blame.Of(l.handle).Claim() // how a killed operator has ended says nothing about it
		return l.handle.Restart(ctx)
	}
	l.discardOperator(ctx)
	// The search is the owner, so that no test is told of the operator's failures.
	owner, _ := blame.Open(l, blame.Test{Name: "a search"})
	owner.Close()
	handle, err := l.launch(logr.NewContext(blame.WithOwner(ctx, owner), logr.Discard()), o)
	if err != nil {
		return err
	}
	for _, text := range l.cfg.ExpectReconcileErrors {
		handle.ExpectReconcileError(text)
	}
	l.handle, l.started = handle, o
	return nil
}

func (l *Lab) launch(ctx context.Context, o *Operator) (operator.Handle, error) {
	config, name := cmp.Or(l.restConfig, o.restConfig()), cmp.Or(o.Config.Name, o.Command.Name, "the operator")
	if o.isBinary() {
		cmd := o.Command
		cmd.RESTConfig, cmd.Name, cmd.StableFor, cmd.RestartOnExit = config, name, cmp.Or(cmd.StableFor, time.Millisecond), false
		return operator.Exec(ctx, l.cluster, cmd)
	}
	cfg := o.Config
	cfg.RESTConfig, cfg.Name, cfg.RestartOnExit = config, name, false
	return operator.Start(ctx, l.cluster, cfg)
}

func (l *Lab) discardOperator(ctx context.Context) {
	if l.handle == nil {
		return
	}
	l.handle.Kill()
	_ = errors.Join(l.handle.Stop(ctx), blame.Of(l.handle).Claim()) // how a killed operator ends says nothing about it
	l.handle, l.started = nil, nil
}

// copyTo gives another cluster of the same configuration what has changed in this one since its start.
func (l *Lab) copyTo(ctx context.Context, other *cluster.Cluster) error {
	rc, err := running.Of(other)
	if err != nil {
		return err
	}
	mine, start := l.running.Checkpoints.Top(), l.running.Checkpoints.Initial()
	rc.Checkpoints.Replace(rewind.Checkpoint{State: rc.Checkpoints.Top().State.Changed(start.State, mine.State), Skipped: mine.Skipped})
	return cluster.Rewind(ctx, other)
}
