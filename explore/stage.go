package explore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/control/rewind"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/store"
)

// stage is a cluster that is set up for trials.
type stage struct {
	scenario *Scenario
	cluster  *cluster.Cluster
	running  *running.Cluster
	etcd     *store.Store
	proxy    *fault.Proxy
	client   client.Client // for steps
	// operatorName also begins the names of the trials' log files.
	operatorName string

	current atomic.Pointer[trial]
	undo    []func(context.Context) error
}

// newStage makes the cluster's present state the one that each trial starts from.
func newStage(ctx context.Context, c *cluster.Cluster, s *Scenario) (_ *stage, err error) {
	st := &stage{scenario: s, cluster: c, operatorName: cmp.Or(s.Operator.Name, s.Command.Name, "the explored operator")}
	if err := st.open(ctx); err != nil {
		return nil, errors.Join(err, st.close(ctx))
	}
	return st, nil
}

func (st *stage) open(ctx context.Context) (err error) {
	c, s := st.cluster, st.scenario
	if st.running, err = running.Of(c); err != nil {
		return err
	}
	if st.etcd, err = st.running.Backing().Storage(); err != nil {
		return fmt.Errorf("each trial needs a Reset, which is %w", err)
	}
	config := cmp.Or(s.restConfig(), c.RESTConfig())
	if s.RESTConfigFor != nil {
		if config, err = s.RESTConfigFor(ctx, c); err != nil {
			return fmt.Errorf("RESTConfigFor: %w", err)
		}
	}
	pop, err := cluster.PushCheckpoint(ctx, c)
	if err != nil {
		return err
	}
	logsBefore := st.logFiles()
	st.undo = append(st.undo, func(ctx context.Context) error {
		defer pop()
		for file := range st.logFiles().Difference(logsBefore) {
			if s.Replay == "" {
				_ = os.Remove(file) // a replay shows the log that matters
			}
		}
		return cluster.Reset(ctx, c)
	})
	if st.proxy, err = fault.NewProxy(config); err != nil {
		return err
	}
	st.proxy.AllowImpersonation()
	admin, closeAll := kube.OwnConnections(c.RESTConfig())
	st.undo = append(st.undo, func(context.Context) error {
		closeAll()
		return st.proxy.Close()
	})
	admin.QPS = -1
	admin.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return kube.Around(next, func(req *http.Request) (*http.Response, error) { return st.current.Load().stepTransport(next, req) })
	})
	st.client, err = client.NewWithWatch(admin, client.Options{Scheme: c.Scheme(), Mapper: c.Client().RESTMapper()})
	return err
}

func (st *stage) logFiles() sets.Set[string] {
	files := sets.New[string]()
	entries, _ := os.ReadDir(st.cluster.LogDir()) // gone if the cluster has stopped
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), kube.Slug(st.operatorName, 60)+"-") {
			files.Insert(filepath.Join(st.cluster.LogDir(), entry.Name()))
		}
	}
	return files
}

// close leaves the cluster as it was found.
func (st *stage) close(ctx context.Context) (err error) {
	for _, undo := range slices.Backward(st.undo) {
		err = errors.Join(err, undo(context.WithoutCancel(ctx)))
	}
	return err
}

// play runs the scenario once from the stage's first state.
func (st *stage) play(ctx context.Context, p plan, b *baseline) (*record, error) {
	// A Reset that is cut off would leave the cluster's controllers stopped.
	if err := cmp.Or(context.Cause(ctx), cluster.Reset(context.WithoutCancel(ctx), st.cluster)); err != nil {
		return nil, err
	}
	t := &trial{stage: st, plan: p, baseline: b}
	t.holds.proxy, t.holds.held = st.proxy, map[string]*fault.Injection{}
	t.watches.open, t.watches.ever = map[string]int{}, map[string]int{}
	t.written, t.states = map[schema.GroupResource]schema.GroupVersionResource{}, map[int]state{}
	if b != nil {
		maps.Copy(t.written, b.written)
	}
	st.current.Store(t)
	return &t.record, t.run(ctx)
}

// copyTo gives another cluster of the same configuration what has changed in this one since its start.
func (st *stage) copyTo(ctx context.Context, other *cluster.Cluster) error {
	rc, err := running.Of(other)
	if err != nil {
		return err
	}
	mine, start := st.running.Checkpoints.Top(), st.running.Checkpoints.Initial()
	rc.Checkpoints.Replace(rewind.Checkpoint{State: rc.Checkpoints.Top().State.Changed(start.State, mine.State), Skipped: mine.Skipped})
	return cluster.Rewind(ctx, other)
}
