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
	"github.com/steadyenv/steadyenv/internal/report/blame"
)

// AwaitInspection keeps a failed test's clusters running, if STEADYENV_HOLD says so. It
// first prints what failure returns, which the test's runner will show only later.
func AwaitInspection(o *blame.Owner, failure func() string) {
	s, _ := settings.Read() // a start has reported bad values
	q := inquire(o, NoOwnDir)
	if s.Hold <= 0 || q == nil || len(q.clusters) == 0 {
		return
	}
	text := failure()
	if err := o.Failures(); err != nil {
		text += err.Error() + "\n"
	}
	q.hold(text, s.Hold)
}

func (q *inquiry) hold(failure string, limit time.Duration) {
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
	text := fmt.Sprintf("steadyenv: %s failed; holding its clusters %s:\n", cmp.Or(q.test.Name, "the suite"), until)
	for _, e := range q.clusters {
		c := e.cluster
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
