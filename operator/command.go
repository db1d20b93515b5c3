package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os/exec"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/internal/control/webhooks"
	"github.com/steadyenv/steadyenv/internal/host/child"
	"github.com/steadyenv/steadyenv/internal/host/ports"
	"github.com/steadyenv/steadyenv/internal/run/agent"
	"github.com/steadyenv/steadyenv/internal/run/ages"
	"github.com/steadyenv/steadyenv/internal/run/supervisor"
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
	// Path is the binary, or a name to look for on PATH, and Args are its arguments.
	Path string
	// Package is a Go main package, in place of Path. It is built in Dir, once in a process, with an
	// agent in it that shows when it is idle, moves its clock, and confines it to loopback.
	Package string
	// BuildFlags are given to go build, such as -tags.
	BuildFlags []string
	// BuildProgress, if set, is called as each package is compiled. total includes those that Go has cached.
	BuildProgress func(compiled, total int)

	Args []string
	// Env is added to this process's variables. An entry is NAME=value, or a bare NAME for the value that it has here.
	Env []string
	// Isolated gives the binary an empty home and, of this process's variables, only Env and a few such as PATH. An audit sets it.
	Isolated bool
	// Dir is its working directory; this process's by default.
	Dir string
	// RunDir is its working directory in place of Dir, for a Package that must run elsewhere than it is built.
	RunDir string
	// ReadyPath is the readiness probe, over HTTP; "/readyz" by default.
	ReadyPath string
	// NoProbe is for a binary that has no readiness probe.
	NoProbe bool
	// StableFor is how long it must stay ready before it counts; by default 2 s for a Path, and no time for a Package.
	StableFor time.Duration
	// RestartOnExit restarts it with back-off, as a kubelet does, where an exit
	// would otherwise be a failure.
	RestartOnExit bool
	// PartialWebhooks says that it serves only WebhookPaths. Otherwise it must
	// serve every configured webhook that no other operator does.
	PartialWebhooks bool
	WebhookPaths    []string
	// WebhooksAsDeployed asks no more of its webhook server than a real cluster does. It may then have a certificate other than
	// that in STEADYENV_WEBHOOK_CERT_DIR, and a configured path that it does not serve fails only the requests that need it.
	WebhooksAsDeployed bool

	// ProbePort and WebhookPort are the ports on which it serves those if no argument tells it another.
	// With Package they become free ports, as all its fixed ports do, and are 8081 and 9443 by default.
	ProbePort, WebhookPort int
	// Namespace is the one that a Package finds among its service account's files; "default" by default.
	Namespace string
	// Mounts leads absolute paths of a Package, and all below them, to other files or directories.
	// $(NAME) is replaced in the values.
	Mounts map[string]string
	// Hosts leads the dials of a Package to stand-ins. A key is a pattern such as "api.example.com:443",
	// "db.prod.svc:*" or "*:6379", and its value is a host:port on loopback. All other dials beyond loopback are refused.
	Hosts map[string]string

	// QuietFor is how long a Path's process must have been silent for [Settle] to take
	// it for idle, since its queues cannot be seen; 200 ms by default.
	QuietFor time.Duration

	// These are as in [Config].
	RESTConfig  *rest.Config
	Name        string
	AllowDenied bool
	Timeout     time.Duration
}

func (cmd *Command) check() error {
	switch {
	case (cmd.Path == "") == (cmd.Package == "") || cmd.StableFor < 0 || cmd.Timeout < 0 || cmd.QuietFor < 0:
		return errors.New("an operator's Command needs a Path or a Package but not both, and no negative StableFor, QuietFor or Timeout")
	case cmd.Package == "" && len(cmd.BuildFlags)+len(cmd.Mounts)+len(cmd.Hosts) > 0:
		return errors.New("a Command can have BuildFlags, Mounts and Hosts only with a Package")
	case min(cmd.ProbePort, cmd.WebhookPort) < 0 || max(cmd.ProbePort, cmd.WebhookPort) > math.MaxUint16:
		return fmt.Errorf("its ProbePort %d or its WebhookPort %d is no port", cmd.ProbePort, cmd.WebhookPort)
	}
	for from, to := range cmd.Mounts {
		if !path.IsAbs(from) || path.Clean(from) == "/" || to == "" || strings.Contains(from+to, "\n") {
			return fmt.Errorf("a mount leads an absolute path other than / to another path, each on one line, which %q and %q are not", from, to)
		}
	}
	return agent.Check(cmd.Hosts)
}

func (b *binary) prepare(ctx context.Context, executable string) (err error) {
	b.program.Tap, b.program.Upstream = b.tap, b.config
	b.program.Kubeconfig, b.program.Context = filepath.Join(b.cluster.Describe().Dir, b.file+".kubeconfig"), b.cluster.Name()
	var probePort, webhookPort, metricsPort int
	for _, port := range []*int{&probePort, &webhookPort, &metricsPort} {
		if *port, err = b.ports.Reserve(); err != nil {
			return err
		}
	}
	if b.cmd.Package == "" {
		probePort, webhookPort = cmp.Or(b.cmd.ProbePort, probePort), cmp.Or(b.cmd.WebhookPort, webhookPort)
	}
	spec := child.Spec{Name: b.describe(), Path: executable, Dir: cmp.Or(b.cmd.RunDir, b.cmd.Dir), Log: b.logFile()}
	if b.cmd.Isolated {
		spec.IsolateIn = b.cluster.Describe().Dir
	}
	var references []string
	for name, value := range map[string]string{
		"KUBECONFIG":                 b.program.Kubeconfig,
		"STEADYENV_PROBE_ADDRESS":    ports.Address(probePort),
		"STEADYENV_PROBE_PORT":       strconv.Itoa(probePort),
		"STEADYENV_WEBHOOK_HOST":     ports.Loopback,
		"STEADYENV_WEBHOOK_PORT":     strconv.Itoa(webhookPort),
		"STEADYENV_WEBHOOK_CERT_DIR": b.cluster.Router().CertDir,
		"STEADYENV_METRICS_ADDRESS":  ports.Address(metricsPort),
	} {
		spec.Env = append(spec.Env, name+"="+value)
		references = append(references, "$("+name+")", value)
	}
	expand := strings.NewReplacer(references...).Replace
	for _, arg := range b.cmd.Args {
		spec.Args = append(spec.Args, expand(arg))
	}
	for _, variable := range b.cmd.Env {
		spec.Env = append(spec.Env, expand(variable))
	}
	cfg := supervisor.Config{
		Runner: &b.program, Spec: spec, WebhookAddress: ports.Address(webhookPort), WebhookPaths: b.cmd.WebhookPaths,
		StableFor: cmp.Or(b.cmd.StableFor, 2*time.Second), Timeout: b.timeout, RestartOnExit: b.cmd.RestartOnExit,
		WebhooksAsDeployed: b.cmd.WebhooksAsDeployed, Hooks: b.hooks, Denied: b.denied, Failures: b.failures, AllowSecondStart: b.allowSecondStart,
	}
	if !b.cmd.NoProbe {
		cfg.ProbeURL = "http://" + ports.Address(probePort) + webhooks.CleanPath(cmp.Or(b.cmd.ReadyPath, "/readyz"))
	}
	if b.cmd.Package != "" {
		if b.pod, err = newPodView(ctx, b); err != nil {
			return err
		}
		b.pod.placePorts(probePort, webhookPort, metricsPort)
		mounts, err := b.pod.mounts(expand)
		if err != nil {
			return err
		}
		b.program.Prepare, cfg.Spec.Env, cfg.Filter = b.pod.open, append(spec.Env, mounts), ages.Filter(b.cluster)
		cfg.StableFor, cfg.Started = b.cmd.StableFor, func(ctx context.Context) error { return b.pod.session.Load().Started(ctx) }
		cfg.Hurry = func(ctx context.Context) { b.pod.session.Load().HurryStart(ctx) }
	}
	b.supervisor = supervisor.New(cfg)
	return nil
}

// Build builds the Package of a command ahead of [Exec], which then finds it ready. It needs no cluster.
// For a command with a Path, it checks that the binary exists.
func Build(ctx context.Context, cmd Command) error {
	_, err := cmd.executable(ctx)
	return err
}

// executable checks the command, and returns the absolute path of its binary.
func (cmd *Command) executable(ctx context.Context) (string, error) {
	if err := cmd.check(); err != nil {
		return "", err
	}
	if cmd.Package != "" {
		return agent.Build(ctx, agent.Source{Package: cmd.Package, Dir: cmd.Dir, Flags: cmd.BuildFlags, Progress: cmd.BuildProgress})
	}
	path, err := exec.LookPath(cmd.Path)
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}
