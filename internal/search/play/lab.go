// Package play is the only part of a search that touches a cluster: a plan goes in, and a run comes out.
package play

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/control/rewind"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/report/blame"
	"github.com/steadyenv/steadyenv/internal/run/agent/wire"
	"github.com/steadyenv/steadyenv/internal/run/supervisor"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/operator"
)

// Config is what all runs of a search share. The fields without a comment are as in explore.Scenario.
type Config struct {
	Operator Operator
	// Previous is the operator's previous release, and PreviousCRDs are that release's.
	Previous              Operator
	PreviousCRDs          []crdinstall.Source
	RESTConfigFor         func(context.Context, *cluster.Cluster) (*rest.Config, error)
	ExpectReconcileErrors []string
	BeforeRun             func(context.Context) error
	Always                func(context.Context, client.Reader) error
	Ignore                []compare.Mask
	// Calls are the user's steps, and Check is called at the end of each sound run.
	Calls []Call
	Check Call
	// KeepLog has each run keep the operator's log.
	KeepLog bool
}

// Call is a function of the user's.
type Call func(context.Context, *cluster.Cluster, client.Client) error

// Operator is either code in this process or a binary.
type Operator struct {
	Config  operator.Config
	Command operator.Command
	// Beside has the operator's other programs, which are running already. Their panics count as its own.
	Beside []*operator.Process
}

// Validate returns an error unless exactly one of the two is set.
func (o *Operator) Validate() error {
	if o.runsHere() == (o.Command.Path != "" || o.Command.Package != "") {
		return errors.New("it needs either Operator.Setup or Operator.Run, or else Command.Path or Command.Package")
	}
	return nil
}

func (o *Operator) runsHere() bool { return o.Config.Setup != nil || o.Config.Run != nil }

// RESTConfig returns the one that the operator has been given, or nil.
func (o *Operator) RESTConfig() *rest.Config {
	return cmp.Or(o.Config.RESTConfig, o.Command.RESTConfig)
}

// Build builds the operator, if it is a package, so that no run has to wait for that.
func (o *Operator) Build(ctx context.Context) error {
	if o.Command.Package == "" {
		return nil
	}
	return operator.Build(ctx, o.Command)
}

func (o *Operator) launch(ctx context.Context, c *cluster.Cluster) (operator.Handle, error) {
	name := cmp.Or(o.Config.Name, o.Command.Name, "the operator")
	if o.runsHere() {
		cfg := o.Config
		cfg.Name, cfg.RestartOnExit = name, false
		return operator.Start(ctx, c, cfg)
	}
	cmd := o.Command
	cmd.Name, cmd.StableFor, cmd.RestartOnExit = name, cmp.Or(cmd.StableFor, time.Millisecond), false
	if cmd.Package != "" {
		cmd.Env = append(slices.Clip(cmd.Env), wire.QuickKeys+"=1") // a run's keys protect nothing, and would take most of its time
	}
	return operator.Exec(ctx, c, cmd)
}

// Lab is a cluster that is set up for runs, one at a time.
type Lab struct {
	cfg     Config
	cluster *cluster.Cluster
	running *running.Cluster
	storage *running.Storage
	client  client.WithWatch
	// found is the state in which the lab has found the cluster.
	found rewind.Checkpoint
	// undo has what takes the lab's checkpoints and nodes away again, in the order in which those came.
	undo    []func(context.Context) error
	writers writers
	// lacksEndpoints is set while the lab has added nodes without the controllers of endpoints.
	lacksEndpoints bool
	secrets        *sharedSecrets
	// watchedVersions has what the operators and Kubernetes' controllers have watched in any run.
	watchedVersions sets.Set[schema.GroupVersionResource]

	// handle is the operator that was started last, from started. It serves run after run.
	handle  operator.Handle
	started *Operator
}

// Open makes the cluster's present state the one that each run starts from.
func Open(ctx context.Context, c *cluster.Cluster, cfg Config) (_ *Lab, err error) {
	l := &Lab{cfg: cfg, cluster: c, writers: writers{}, watchedVersions: sets.New[schema.GroupVersionResource]()}
	if l.running, err = running.Of(c); err != nil {
		return nil, err
	}
	if l.storage, err = l.running.Storage(); err != nil {
		return nil, fmt.Errorf("each run needs a Reset, which is %w", err)
	}
	if cfg.RESTConfigFor != nil {
		config, err := cfg.RESTConfigFor(ctx, c)
		if err != nil {
			return nil, fmt.Errorf("RESTConfigFor: %w", err)
		}
		for _, o := range []*Operator{&l.cfg.Operator, &l.cfg.Previous} {
			o.Config.RESTConfig, o.Command.RESTConfig = config, config
		}
	}
	admin := l.running.TestConfig()
	admin.QPS, admin.WarningHandlerWithContext = -1, rest.NoWarnings{}
	admin.Wrap(l.awaitWebhooks)
	if l.client, err = client.NewWithWatch(admin, client.Options{Scheme: c.Scheme(), Mapper: c.Client().RESTMapper()}); err != nil {
		return nil, err
	}
	l.running.ReadSecrets(ctx)
	l.secrets = &sharedSecrets{hider: l.running.Hider()}
	if err := l.pushCheckpoint(ctx); err != nil {
		return nil, err
	}
	l.found = l.running.Checkpoints.Top()
	return l, nil
}

func (l *Lab) pushCheckpoint(ctx context.Context) error {
	pop, err := cluster.PushCheckpoint(ctx, l.cluster)
	if err == nil {
		l.undo = append(l.undo, func(ctx context.Context) error {
			defer pop()
			return l.reset(ctx)
		})
	}
	return err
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

// Hider knows the values that the Secrets have had on the clusters of all labs that share them.
func (l *Lab) Hider() secrets.Hider {
	l.secrets.Lock()
	defer l.secrets.Unlock()
	return l.secrets.hider
}

// sharedSecrets is for labs whose runs are compared with each other's.
type sharedSecrets struct {
	sync.Mutex
	hider secrets.Hider
}

// ShareSecrets has this lab and another hide each other's Secrets too.
func (l *Lab) ShareSecrets(other *Lab) {
	other.secrets.Lock()
	defer other.secrets.Unlock()
	l.secrets, other.secrets.hider = other.secrets, other.secrets.hider.With(l.running.Hider())
}

// Close leaves the cluster as it was found.
func (l *Lab) Close(ctx context.Context) error { return l.undoTo(ctx, 0) }

// undoTo stops the operator, and takes away all but the first so many things that the lab has added.
func (l *Lab) undoTo(ctx context.Context, kept int) (err error) {
	ctx = context.WithoutCancel(ctx)
	l.discardOperator(ctx)
	for _, undo := range slices.Backward(l.undo[kept:]) {
		err = errors.Join(err, undo(ctx))
	}
	l.undo = l.undo[:kept]
	return err
}

// CopyTo gives another cluster of the same configuration what had changed in this one between its start and the lab's.
func (l *Lab) CopyTo(ctx context.Context, other *cluster.Cluster) error {
	rc, err := running.Of(other)
	if err != nil {
		return err
	}
	state := rc.Checkpoints.Top().State.Changed(l.running.Checkpoints.Initial().State, l.found.State)
	rc.Checkpoints.Replace(rewind.Checkpoint{State: state, Skipped: l.found.Skipped})
	return cluster.Rewind(ctx, other)
}

// rewind leaves the operator down, and the cluster in its first state.
func (l *Lab) rewind(ctx context.Context) error {
	// A Reset that is cut off would leave the cluster's controllers stopped.
	ctx = context.WithoutCancel(ctx)
	if l.handle != nil {
		l.handle.Kill()
	}
	if l.reset(ctx) == nil {
		return nil
	}
	// The Reset may have failed because the operator has not ended.
	l.discardOperator(ctx)
	return l.reset(ctx)
}

// reset gives no time to the binaries that run beside the operator, since a graceful end may take seconds in each run.
func (l *Lab) reset(ctx context.Context) error {
	return cluster.Reset(supervisor.Abruptly(ctx), l.cluster)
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
	handle, err := o.launch(logr.NewContext(blame.WithOwner(ctx, owner), logr.Discard()), l.cluster)
	if err != nil {
		return err
	}
	for _, text := range l.cfg.ExpectReconcileErrors {
		handle.ExpectReconcileError(text)
	}
	l.handle, l.started = handle, o
	return nil
}

func (l *Lab) discardOperator(ctx context.Context) {
	if l.handle == nil {
		return
	}
	l.handle.Kill()
	_ = errors.Join(l.handle.Stop(ctx), blame.Of(l.handle).Claim()) // how a killed operator ends says nothing about it
	l.handle, l.started = nil, nil
}

// api returns a client, whose requests are not recorded, for the resource and namespace of an object.
func (l *Lab) api(o history.Object) (dynamic.ResourceInterface, error) {
	resource, err := l.client.RESTMapper().ResourceFor(schema.ParseGroupResource(o.Resource).WithVersion(""))
	if err != nil {
		return nil, err
	}
	return l.running.Clients().Dynamic.Resource(resource).Namespace(o.Namespace), nil
}
