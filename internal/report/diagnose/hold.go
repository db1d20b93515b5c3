package diagnose

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"time"

	"golang.org/x/term"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/report/blame"
)

// AwaitInspection keeps a failed test's clusters running, if STEADYENV_HOLD says so. It
// first prints what failure returns, which the test's runner will show only later.
func AwaitInspection(o *blame.Owner, failure func() string) {
	var clusters []*running.Cluster
	if q := inquire(o, NoOwnDir); q != nil {
		for _, e := range q.clusters {
			clusters = append(clusters, e.cluster)
		}
	}
	// A start has reported bad values.
	if s, _ := settings.Read(); s.Hold > 0 && len(clusters) > 0 {
		text := failure()
		if err := o.Failures(); err != nil {
			text += err.Error() + "\n"
		}
		hold(o.Name, text, clusters, s.Hold)
	}
}

func hold(test, failure string, clusters []*running.Cluster, limit time.Duration) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	// Test runners keep a test's output until it ends, so the terminal is told directly.
	out := io.Writer(os.Stderr)
	if terminal, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0); err == nil {
		defer terminal.Close()
		if !term.IsTerminal(int(os.Stderr.Fd())) {
			out = io.MultiWriter(terminal, out)
		}
	}
	until := "until Ctrl-C"
	if limit != settings.Forever {
		until = fmt.Sprintf("for %s, or %s", limit, until)
	}
	text := fmt.Sprintf("steadyenv: %s failed; holding its clusters %s:\n", cmp.Or(test, "the suite"), until)
	for _, c := range clusters {
		file := filepath.Join(c.Describe().Dir, "kubeconfig")
		config, err := kube.Kubeconfig(kube.Context{Name: c.Name(), Config: c.Describe().Config})
		if err == nil {
			err = os.WriteFile(file, config, 0o600)
		}
		if err != nil {
			text += fmt.Sprintf("  # no kubeconfig for %q: %v\n", c.Name(), err)
			continue
		}
		text += fmt.Sprintf("  %s --kubeconfig %s get namespaces # %q\n",
			kube.ShellQuote(cmp.Or(c.Backing().Kubectl(), "kubectl")), kube.ShellQuote(file), c.Name())
	}
	_, _ = io.WriteString(out, failure+text)
	_ = poll.Pause(ctx, limit) // either way, the test goes on
}
