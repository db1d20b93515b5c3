package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/child"
	"github.com/steadyenv/steadyenv/internal/failure"
	"github.com/steadyenv/steadyenv/internal/kube"
	"github.com/steadyenv/steadyenv/internal/poll"
	"github.com/steadyenv/steadyenv/internal/ports"
)

// Command describes an operator binary, in any language.
//
// It gets these environment variables, and $(NAME) in Args and Env is replaced
// by their values, as in a pod's spec. No shell is involved.
//
//	KUBECONFIG                    a file with its credentials
//	STEADYENV_PROBE_ADDRESS       host:port on which to answer ReadyPath
//	STEADYENV_PROBE_PORT
//	STEADYENV_WEBHOOK_HOST        where to serve webhooks
//	STEADYENV_WEBHOOK_PORT
//	STEADYENV_WEBHOOK_CERT_DIR    a directory with tls.crt and tls.key
//	STEADYENV_METRICS_ADDRESS     a spare host:port
type Command struct {
	Path string
	Args []string
	Env  []string // KEY=value, added to this process's
	Dir  string
	// ReadyPath is the readiness probe, over HTTP; "/readyz" by default.
	ReadyPath string
	// NoProbe is for a binary that has no readiness probe.
	NoProbe bool
	// StableFor is how long it must stay ready before it counts; 2 s by default.
	StableFor time.Duration
	// RestartOnExit restarts it with back-off, as a kubelet does, where an exit
	// would otherwise be a failure.
	RestartOnExit bool
	// PartialWebhooks says that it serves only WebhookPaths. Otherwise it must
	// serve every configured webhook that no other operator does.
	PartialWebhooks bool
	WebhookPaths    []string

	// These are as in [Config].
	RESTConfig  *rest.Config
	Name        string
	AllowDenied bool
	Timeout     time.Duration
}

// Process is a running operator binary. It is safe for concurrent use.
type Process struct {
	failureHolder
	base                   *base
	cmd                    Command
	spec                   child.Spec
	tenant                 *tenant
	kubeconfig             string
	ports                  ports.Set
	probePort, webhookPort int

	changing sync.Mutex // held through starts and stops
	stopped  bool
	halt     func(context.Context) // ends the supervisor

	mu       sync.Mutex
	current  *child.Process
	unready  error // nil while current is ready
	over     error // why it will not be ready without Restart
	lastExit error
	restarts int
}

// Exec runs a binary, and returns when its probe and webhooks have answered
// for StableFor without a break. It never outlives this process.
func Exec(ctx context.Context, c *cluster.Cluster, cmd Command) (*Process, error) {
	if cmd.Path == "" || cmd.StableFor < 0 || cmd.Timeout < 0 {
		return nil, errors.New("an operator's Command needs a Path, and no negative StableFor or Timeout")
	}
	partial := cmd.PartialWebhooks || len(cmd.WebhookPaths) > 0
	b, err := newBase(c, cmp.Or(cmd.Name, filepath.Base(cmd.Path)), cmd.RESTConfig, cmd.Timeout, partial, cmd.AllowDenied)
	if err != nil {
		return nil, fmt.Errorf("starting %s: %w", cmd.Path, err)
	}
	p := &Process{failureHolder: failure.Hold(b.failures), base: b, cmd: cmd, halt: func(context.Context) {}}
	p.tenant = &tenant{base: b, stop: p.Stop, pause: p.pause}
	if err = p.prepare(ctx); err == nil {
		err = p.start(ctx)
	}
	if err != nil {
		return nil, errors.Join(b.explain("starting", err), p.Stop(context.WithoutCancel(ctx)))
	}
	b.site.Admit(p.tenant)
	return p, nil
}

func (p *Process) prepare(ctx context.Context) error {
	b := p.base
	path, err := exec.LookPath(p.cmd.Path)
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err != nil {
		return err
	}
	// Only a proxy of ours can see what another process is denied.
	if p.cmd.RESTConfig != nil || b.settings.Skew {
		if err := b.interpose(ctx); err != nil {
			return err
		}
	}
	kubeconfig, err := kube.Kubeconfig(kube.Context{Name: b.site.Name, Config: b.config})
	if err != nil {
		return err
	}
	p.kubeconfig = filepath.Join(b.site.Dir, b.file+".kubeconfig")
	var metricsPort int
	for _, port := range []*int{&p.probePort, &p.webhookPort, &metricsPort} {
		if *port, err = p.ports.Reserve(); err != nil {
			return err
		}
	}
	p.spec = child.Spec{Name: b.String(), Path: path, Dir: p.cmd.Dir, Log: b.logFile()}
	var references []string
	for name, value := range map[string]string{
		"KUBECONFIG":                 p.kubeconfig,
		"STEADYENV_PROBE_ADDRESS":    ports.Address(p.probePort),
		"STEADYENV_PROBE_PORT":       strconv.Itoa(p.probePort),
		"STEADYENV_WEBHOOK_HOST":     ports.Loopback,
		"STEADYENV_WEBHOOK_PORT":     strconv.Itoa(p.webhookPort),
		"STEADYENV_WEBHOOK_CERT_DIR": b.site.Router.CertDir,
		"STEADYENV_METRICS_ADDRESS":  ports.Address(metricsPort),
	} {
		p.spec.Env = append(p.spec.Env, name+"="+value)
		references = append(references, "$("+name+")", value)
	}
	expand := strings.NewReplacer(references...).Replace
	for _, arg := range p.cmd.Args {
		p.spec.Args = append(p.spec.Args, expand(arg))
	}
	for _, variable := range p.cmd.Env {
		p.spec.Env = append(p.spec.Env, expand(variable))
	}
	return os.WriteFile(p.kubeconfig, kubeconfig, 0o600)
}

// Name returns the operator's name.
func (p *Process) Name() string { return p.base.name }

// Err returns the unexpected exits, with status and last output, and the denied requests.
func (p *Process) Err() error { return p.base.failures.Err() }

// Logs returns the last 10,000 lines of output, of all its runs.
func (p *Process) Logs() []string {
	data, _ := child.ReadTail(p.spec.Log, 0, 16<<20) // gone once the cluster has stopped
	lines := strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' || r == '\r' })
	return slices.Clip(lines[max(0, len(lines)-journalLines):])
}

// PID returns the id of the current process, or of the last.
func (p *Process) PID() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.current.PID()
}

// Restarts returns how often RestartOnExit has restarted it.
func (p *Process) Restarts() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.restarts
}

// Kill ends the process at once, as a crash would, and is no failure. With
// RestartOnExit it comes back, and [Process.WaitReady] waits for that.
// Otherwise it stays down until [Process.Restart].
func (p *Process) Kill() {
	p.mu.Lock()
	current := p.current
	p.mu.Unlock()
	current.Kill()
}

// WaitReady returns when the current process is ready, as [Exec] defines it.
func (p *Process) WaitReady(ctx context.Context) error {
	if err := p.waitReady(ctx); err != nil {
		return fmt.Errorf("waiting for %s: %w", p.base, err)
	}
	return nil
}

// Restart ends the process gracefully if it runs, starts another, and waits until that is ready.
func (p *Process) Restart(ctx context.Context) error {
	p.changing.Lock()
	defer p.changing.Unlock()
	if p.stopped {
		return fmt.Errorf("restarting %s: %w", p.base, errStopped)
	}
	p.halt(ctx)
	p.base.denials.forget()
	if err := p.start(ctx); err != nil {
		return p.base.explain("restarting", err)
	}
	return nil
}

func (p *Process) pause(ctx context.Context) (resume func(context.Context) error, err error) {
	p.changing.Lock()
	defer p.changing.Unlock()
	p.halt(ctx)
	return p.Restart, nil
}

// Stop sends SIGTERM, and kills the process and all that it started after 10 s.
// It also returns what [Process.Err] would, unless Err or a test has already
// been told. Later calls do nothing.
func (p *Process) Stop(ctx context.Context) error {
	p.changing.Lock()
	defer p.changing.Unlock()
	if p.stopped {
		return nil
	}
	p.stopped = true
	p.base.site.Dismiss(p.tenant)
	ctx, cancel := poll.Within(ctx, stopLimit)
	defer cancel()
	p.halt(ctx)
	p.ports.Release()
	return errors.Join(os.RemoveAll(p.kubeconfig), p.base.closeProxy(), p.base.failures.Unnoticed())
}
