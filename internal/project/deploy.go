package project

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
	"k8s.io/utils/ptr"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/run/grants"
	"github.com/steadyenv/steadyenv/operator"
)

// Build builds the Go programs, and logs its progress.
func (p *Project) Build(ctx context.Context) error {
	for _, c := range p.programs() {
		cmd := p.executable(c)
		if cmd.Package == "" {
			continue
		}
		logs.Info(ctx, "building "+c.name)
		last := time.Now()
		cmd.BuildProgress = func(compiled, total int) {
			if time.Since(last) > 5*time.Second {
				last = time.Now()
				logs.Info(ctx, fmt.Sprintf("building %s: %d of at most %d packages", c.name, compiled, total))
			}
		}
		if err := operator.Build(ctx, cmd); err != nil {
			return err
		}
	}
	return nil
}

// Deployment is a project on one cluster.
type Deployment struct {
	// Command runs the operator there, which is left to the caller. For an operator in this process, only its RESTConfig counts.
	Command operator.Command
	// Notes names the programs that were to run beside it, and that neither start nor are known to be needed.
	Notes []string
	// Beside has those that run.
	Beside []*operator.Process
}

// Deploy installs the project on a cluster, and starts the programs that run beside the operator. It is safe for concurrent use.
func (p *Project) Deploy(ctx context.Context, c *cluster.Cluster) (*Deployment, error) {
	rc, err := running.Of(c)
	if err != nil {
		return nil, err
	}
	ctx, cancel := poll.ByDefault(ctx, 10*time.Minute)
	defer cancel()
	logs.Info(ctx, "installing "+p.install.String())
	if err := p.installCRDs(ctx, rc); err != nil {
		return nil, err
	}
	if err := p.applyObjects(ctx, c, rc); err != nil {
		return nil, err
	}
	d := &Deployment{}
	if d.Command, err = p.command(ctx, rc, p.operator); err != nil {
		return nil, err
	}
	for _, program := range p.beside {
		process, err := p.start(ctx, c, rc, program)
		_, isNamed := p.settings.Programs[program.name]
		switch {
		case err == nil:
			d.Beside = append(d.Beside, process)
		case isNamed || len(program.webhookPaths) > 0 || ctx.Err() != nil:
			return nil, errors.Join(err, d.Stop(context.WithoutCancel(ctx)))
		default:
			d.Notes = append(d.Notes, fmt.Sprintf("The container %s does not start, so the operator runs without it: %.300s", program.name, err))
			logs.Info(ctx, d.Notes[len(d.Notes)-1])
		}
	}
	return d, nil
}

func (p *Project) start(ctx context.Context, c *cluster.Cluster, rc *running.Cluster, program *program) (*operator.Process, error) {
	logs.Info(ctx, "starting "+program.name)
	cmd, err := p.command(ctx, rc, program)
	if err != nil {
		return nil, err
	}
	cmd.Name, cmd.StableFor, cmd.Isolated = program.name, time.Millisecond, p.options.Command.Isolated
	return operator.Exec(ctx, c, cmd)
}

// CommandFor returns what runs another binary in the operator's place, on a cluster that the project is deployed on.
func (p *Project) CommandFor(ctx context.Context, rc *running.Cluster, given operator.Command) (operator.Command, error) {
	other := *p
	other.options = Options{Command: given}
	return other.command(ctx, rc, p.operator)
}

// Stop stops the programs that run beside the operator, and returns their failures.
func (d *Deployment) Stop(ctx context.Context) (err error) {
	for _, process := range d.Beside {
		err = errors.Join(err, process.Stop(ctx))
	}
	return err
}

// executable returns the part of a program's command that says what to build or run.
func (p *Project) executable(c *program) (cmd operator.Command) {
	if c == p.operator {
		cmd = p.options.Command
	}
	switch {
	case cmd.Path != "" || cmd.Package != "" || c == p.operator && p.options.InProcess:
	case c.source != nil:
		cmd.Package, cmd.Dir, cmd.BuildFlags = c.source.inModule(), p.repo.path(c.source.module), slices.Concat(c.settings.BuildFlags, cmd.BuildFlags)
	default:
		if cmd.Path, cmd.Dir = c.settings.Command[0], p.repo.root; filepath.Base(cmd.Path) != cmd.Path {
			cmd.Path = p.repo.path(cmd.Path)
		}
	}
	if c == p.operator && cmd.Package != "" && p.options.Instrument != nil {
		return p.options.Instrument(cmd)
	}
	return cmd
}

// command returns what runs a program on a cluster as its pod would.
func (p *Project) command(ctx context.Context, rc *running.Cluster, c *program) (cmd operator.Command, err error) {
	cmd = p.executable(c)
	if cmd.RESTConfig == nil {
		if cmd.RESTConfig, err = accountOf(ctx, rc, c); err != nil {
			return cmd, err
		}
	}
	dir, err := os.MkdirTemp(rc.Describe().Dir, "pod-")
	if err != nil {
		return cmd, err
	}
	cmd.RESTConfig = rest.CopyConfig(cmd.RESTConfig)
	cmd.RESTConfig.Wrap(transport.Wrappers(pointWebhooks(rc.Router().Address), p.install.keepWebhookAddresses, followSecrets(c.pod, dir)))
	mounts, err := p.writeVolumes(c, dir, cmd.RESTConfig.BearerToken)
	if err != nil {
		return cmd, err
	}
	args, env := c.args, slices.Concat([]string{"TMPDIR=/tmp"}, c.env)
	if cmd.Package == "" {
		args, env = relocate(args, mounts), relocate(env, mounts)
		args = slices.Concat(c.settings.Command[min(1, len(c.settings.Command)):], args)
	} else {
		cmd.Namespace, cmd.Mounts, cmd.Hosts = cmp.Or(cmd.Namespace, c.pod.Namespace), merged(mounts, cmd.Mounts), merged(p.settings.Hosts, cmd.Hosts)
		if c.source != nil {
			cmd.RunDir, err = p.linkWorkDir(c, dir, mounts)
		}
	}
	if cmd.Env = append(env, cmd.Env...); cmd.Args == nil {
		cmd.Args = args
	}
	c.describePorts(&cmd)
	return cmd, err
}

// describePorts tells where the program answers probes and webhooks, unless it is told a port of ours.
func (c *program) describePorts(cmd *operator.Command) {
	told := strings.Join(slices.Concat(cmd.Args, cmd.Env), " ")
	probe := ptr.Deref(cmp.Or(c.container.ReadinessProbe, c.container.LivenessProbe), corev1.Probe{}).HTTPGet
	if probe != nil && probe.Scheme != corev1.URISchemeHTTPS {
		cmd.ReadyPath = cmp.Or(cmd.ReadyPath, probe.Path, "/")
	}
	switch {
	case strings.Contains(told, "$(STEADYENV_PROBE_ADDRESS)") || strings.Contains(told, "$(STEADYENV_PROBE_PORT)") || cmd.ProbePort != 0:
	case probe == nil || probe.Scheme == corev1.URISchemeHTTPS:
		cmd.NoProbe = true
	default:
		cmd.ProbePort = c.number(probe.Port)
	}
	if !strings.Contains(told, "$(STEADYENV_WEBHOOK_PORT)") {
		cmd.WebhookPort = cmp.Or(cmd.WebhookPort, c.webhookPort)
	}
	if cmd.WebhooksAsDeployed, cmd.PartialWebhooks = true, true; cmd.WebhookPaths == nil {
		cmd.WebhookPaths = c.webhookPaths
	}
}

// accountOf returns the config of a program's service account, or an admin's if the install gives that no role.
func accountOf(ctx context.Context, rc *running.Cluster, c *program) (*rest.Config, error) {
	if len(c.rights) == 0 {
		return rc.Describe().Config, nil
	}
	return grants.AccountConfig(ctx, rc, types.NamespacedName{Namespace: c.pod.Namespace, Name: c.pod.Spec.ServiceAccountName})
}

func merged(first, second map[string]string) map[string]string {
	both := map[string]string{}
	maps.Copy(both, first)
	maps.Copy(both, second)
	return both
}
