package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/internal/failure"
	"github.com/steadyenv/steadyenv/internal/kube"
	"github.com/steadyenv/steadyenv/internal/logs"
	"github.com/steadyenv/steadyenv/internal/settings"
	"github.com/steadyenv/steadyenv/internal/site"
	"github.com/steadyenv/steadyenv/internal/webhooks"
)

const (
	defaultTimeout = 2 * time.Minute
	stopLimit      = 40 * time.Second // a manager's own grace period is 30 s
)

var (
	errStopped = errors.New("it has been stopped")
	serial     atomic.Int64
)

type failureHolder = failure.Holder

// base is what operators in this process and in others have in common.
type base struct {
	name     string
	file     string // a unique name for its files
	site     *site.Site
	failures *failure.Log
	settings settings.Settings
	timeout  time.Duration
	partial  bool
	config   *rest.Config
	denials  *denials
	proxy    *fault.Proxy // ours, if any
}

func newBase(c *cluster.Cluster, name string, rc *rest.Config, timeout time.Duration, partial, allowDenied bool) (*base, error) {
	if c == nil {
		return nil, errors.New("the cluster is nil")
	}
	st := site.Of(c)
	if !st.IsOpen() {
		return nil, fmt.Errorf("cluster %q has been stopped", c.Name())
	}
	s, err := settings.Read()
	if err != nil {
		return nil, err
	}
	n := serial.Add(1)
	b := &base{
		name: cmp.Or(name, fmt.Sprintf("operator-%d", n)), file: fmt.Sprintf("%s-%d", kube.Slug(cmp.Or(name, "operator"), 60), n),
		site: st, failures: failure.NewLog(st.Failures), settings: s,
		timeout: cmp.Or(timeout, defaultTimeout), partial: partial,
		config: rest.CopyConfig(cmp.Or(rc, st.Config)),
	}
	b.denials = &denials{report: func(message string) {
		if !allowDenied {
			b.failures.Add(fmt.Errorf("%s was denied a request: %s", b, message))
		}
	}, fatal: !allowDenied}
	b.config.Wrap(b.denials.observe)
	return b, nil
}

// Name returns the name that messages use.
func (b *base) Name() string { return b.name }

func (b *base) String() string { return fmt.Sprintf("%s on cluster %q", b.name, b.site.Name) }

func (b *base) logFile() string { return filepath.Join(b.site.LogDir, b.file+".log") }

// interpose puts a proxy of our own before the operator, with the skew that
// STEADYENV_SKEW asks for.
func (b *base) interpose(ctx context.Context) (err error) {
	if b.proxy, err = fault.NewProxy(b.config); err != nil {
		return err
	}
	b.config = b.proxy.RESTConfig()
	if !b.settings.Skew {
		return nil
	}
	logs.Info(ctx, b.skewNote())
	_, err = b.proxy.Inject(fault.Skew{Seed: b.settings.SkewSeed, Max: b.settings.SkewMax})
	return err
}

func (b *base) skewNote() string {
	return fmt.Sprintf("watch events are skewed; STEADYENV_SKEW=%d repeats the delays, though not the whole schedule", b.settings.SkewSeed)
}

func (b *base) closeProxy() error {
	if b.proxy == nil {
		return nil
	}
	return b.proxy.Close()
}

func (b *base) notes() []string {
	var notes []string
	if b.settings.Skew {
		notes = append(notes, b.skewNote())
	}
	if denied := b.denials.list(); len(denied) > 0 {
		notes = append(notes, "denied requests: "+kube.Enumerate(denied))
	}
	return notes
}

// explain words the failure of a start, with what went wrong in the background meanwhile.
func (b *base) explain(verb string, err error) error {
	if b.settings.Skew {
		err = fmt.Errorf("%w (%s)", err, b.skewNote())
	}
	return errors.Join(fmt.Errorf("%s %s: %w", verb, b, err), b.failures.Take())
}

// configured returns the webhooks that point at the cluster's webhook address.
func (b *base) configured(ctx context.Context) ([]webhooks.Hook, error) {
	all, err := webhooks.All(ctx, b.site.Clients, b.site.CRDs)
	if err != nil {
		return nil, err
	}
	for _, hook := range all {
		if s := hook.Config.Service; s != nil && s.Path == nil && !b.partial && !b.site.Attached {
			return nil, fmt.Errorf("%s names Service %s without a path, so it was not pointed at the test's address: give it a path", hook.What, s.Name)
		}
	}
	return b.site.Router.Ours(all), nil
}

// prove returns when the API server reaches the hooks that the operator serves.
// The others must be another operator's, unless this one may serve only some.
func (b *base) prove(ctx context.Context, hooks []webhooks.Hook, serves func(path string) bool) error {
	var served []webhooks.Hook
	var missing []string
	for _, hook := range hooks {
		owner := b.site.Router.ServedBy(hook.Path)
		switch {
		case serves(hook.Path):
			served = append(served, hook)
		case owner != nil && owner != b:
		case !b.partial:
			missing = append(missing, fmt.Sprintf("%s is configured, but %s", hook.What, webhooks.Unserved(hook.Path)))
		case hook.Path == webhooks.ConversionPath:
			logs.Warn(ctx, "%s will fail: %s", hook.What, webhooks.Unserved(hook.Path))
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("%s\nset PartialWebhooks if this operator serves only some webhooks", strings.Join(missing, "\n"))
	}
	return b.site.Router.Prove(ctx, b.site.Clients, served)
}

// tenant is an operator as its cluster sees it.
type tenant struct {
	*base
	stop  func(context.Context) error
	pause func(context.Context) (func(context.Context) error, error)
}

func (t *tenant) Stop(ctx context.Context) error { return t.stop(ctx) }
func (t *tenant) Notes() []string                { return t.notes() }

func (t *tenant) Pause(ctx context.Context) (func(context.Context) error, error) { return t.pause(ctx) }

// Reset is [cluster.Cluster.Reset] that also clears the operators' memory: it
// stops every operator on the cluster, resets it, and starts them again.
func Reset(ctx context.Context, c *cluster.Cluster) error {
	st := site.Of(c)
	if st.Attached {
		return c.Reset(ctx) // refused, before any operator is disturbed
	}
	var resumes []func(context.Context) error
	var errs []error
	for _, t := range slices.Backward(st.Tenants()) {
		resume, err := t.Pause(ctx)
		resumes, errs = append(resumes, resume), append(errs, err)
	}
	errs = append(errs, c.Reset(ctx))
	for _, resume := range slices.Backward(resumes) {
		errs = append(errs, resume(ctx))
	}
	return errors.Join(errs...)
}
