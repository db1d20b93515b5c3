package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/program"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/host/child"
	"github.com/steadyenv/steadyenv/internal/host/ports"
	"github.com/steadyenv/steadyenv/internal/run/agent"
	"github.com/steadyenv/steadyenv/internal/run/journal"
	"github.com/steadyenv/steadyenv/internal/run/replica"
	"github.com/steadyenv/steadyenv/internal/run/settle"
	"github.com/steadyenv/steadyenv/internal/run/supervisor"
)

// Process is a running operator binary. It is safe for concurrent use.
type Process struct {
	*lifecycle
	binary *binary
}

// Exec runs a binary, which it builds first if it is a Package, and returns when its probe and webhooks
// have answered for StableFor without a break. It never outlives this process.
func Exec(ctx context.Context, c *cluster.Cluster, cmd Command) (*Process, error) {
	named := cmp.Or(cmd.Path, cmd.Package, "an operator")
	path, err := cmd.executable(ctx)
	if err != nil {
		return nil, fmt.Errorf("starting %s: %w", cmp.Or(cmd.Name, named), err)
	}
	given := common{
		name: cmp.Or(cmd.Name, filepath.Base(path)), config: cmd.RESTConfig, timeout: cmd.Timeout,
		partial: cmd.PartialWebhooks || len(cmd.WebhookPaths) > 0, allowDenied: cmd.AllowDenied, unmarkedElections: true,
	}
	if cmd.Package != "" {
		given.annotate = agent.Annotate
	}
	l, err := newLifecycle(ctx, c, given)
	if err != nil {
		return nil, fmt.Errorf("starting %s: %w", named, err)
	}
	b := &binary{lifecycle: l, cmd: cmd}
	if err := b.prepare(ctx, path); err != nil {
		return nil, errors.Join(l.explain("starting", err), b.release(ctx), l.failures.Close())
	}
	if err := l.join(ctx, b); err != nil {
		return nil, err
	}
	return &Process{l, b}, nil
}

// PID returns the id of the current process, or of the last.
func (p *Process) PID() int { return p.binary.program.Process().PID() }

// Restarts returns how often RestartOnExit has restarted it.
func (p *Process) Restarts() int { return p.binary.supervisor.Status().Restarts }

// Address returns the address on loopback that a fixed port of a Package has become, or "" if it has not listened there.
func (p *Process) Address(port int) string {
	if p.binary.pod == nil {
		return ""
	}
	return p.binary.pod.network.Address(port)
}

// binary runs the program of a [Process].
type binary struct {
	*lifecycle
	cmd        Command
	ports      ports.Set
	program    program.Runner
	supervisor *supervisor.Supervisor
	// pod is nil without the agent.
	pod      *podView
	settling settle.Memory
}

func (b *binary) start(ctx context.Context) error     { return b.supervisor.Start(ctx) }
func (b *binary) waitReady(ctx context.Context) error { return b.supervisor.WaitReady(ctx) }
func (b *binary) kill()                               { b.supervisor.Kill() }
func (b *binary) awaitSilence()                       { b.program.AwaitEnded() }

// allowSecondStart allows one if the program's last work was to store a Secret. Many make their certificate so, and exit to have it mounted.
func (b *binary) allowSecondStart(ctx context.Context, launched time.Time) bool {
	entries, _ := b.tap.Ledger() // a program that has made too many requests is long past its set-up
	for _, entry := range slices.Backward(entries) {
		w := entry.Request
		// The program may hand its authority to webhooks and CRDs meanwhile, which have no namespace.
		if w.Stored && w.Namespace != "" && !facts.IsRoutine(w.Object) {
			isSetUp := w.Resource == secrets.Resource && entry.Time.After(launched)
			if isSetUp {
				b.deleteLeases(ctx)
			}
			return isSetUp
		}
	}
	return false
}

func (b *binary) halt(ctx context.Context) (running.Resume, error) {
	ctx, cancel := poll.Within(ctx, replica.StopLimit)
	defer cancel()
	again := b.start
	if b.supervisor.Status().Killed {
		again = running.NothingToResume
	}
	return again, b.supervisor.Halt(ctx)
}

func (b *binary) release(context.Context) (err error) {
	b.ports.Release()
	if b.pod != nil {
		err = b.pod.close()
	}
	return errors.Join(err, os.RemoveAll(b.program.Kubeconfig))
}

func (b *binary) logs() []string {
	data, _ := child.ReadTail(b.logFile(), 0, 16<<20) // gone once the cluster has stopped
	lines := strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' || r == '\r' })
	return slices.Clip(lines[max(0, len(lines)-journal.Lines):])
}

func (b *binary) leases() []types.NamespacedName {
	if process := b.program.Process(); process == nil || poll.Closed(process.Done()) {
		return nil
	}
	return b.tap.Elections()
}

func (b *binary) observe(seen *running.Observation) {
	seen.Outside = &running.Outside{Quiet: cmp.Or(b.cmd.QuietFor, 200*time.Millisecond), ReadyEarly: true}
	if status := b.supervisor.Status(); !status.Starting() {
		seen.Outside.Process = status.Process
	}
}

func (b *binary) inspect() (in settle.Inside) {
	if b.pod == nil {
		return in
	}
	in = settle.Inside{Expects: b.expects, AllowDenied: b.allowDenied, Memory: &b.settling}
	if status := b.supervisor.Status(); !status.Starting() && status.Process != nil && !poll.Closed(status.Process.Done()) {
		in.Agent = b.pod.session.Load()
		in.Queues = in.Agent.Queues()
	}
	return in
}
