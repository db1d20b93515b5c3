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

	"github.com/steadyenv/steadyenv/internal/kube"
	"github.com/steadyenv/steadyenv/internal/poll"
	"github.com/steadyenv/steadyenv/internal/settings"
	"github.com/steadyenv/steadyenv/internal/site"
)

func hold(test string, sites []*site.Site, limit time.Duration) {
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
	for _, s := range sites {
		file := filepath.Join(s.Dir, "kubeconfig")
		config, err := kube.Kubeconfig(kube.Context{Name: s.Name, Config: s.Config})
		if err == nil {
			err = os.WriteFile(file, config, 0o600)
		}
		if err != nil {
			text += fmt.Sprintf("  # no kubeconfig for %q: %v\n", s.Name, err)
			continue
		}
		text += fmt.Sprintf("  %s --kubeconfig %s get namespaces # %q\n",
			kube.ShellQuote(cmp.Or(s.Env.ControlPlane.KubectlPath, "kubectl")), kube.ShellQuote(file), s.Name)
	}
	_, _ = io.WriteString(out, text)
	_ = poll.Pause(ctx, limit) // either way, the test goes on
}
