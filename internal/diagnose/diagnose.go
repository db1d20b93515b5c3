// Package diagnose says what is known when a test fails, and saves the evidence.
package diagnose

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/internal/child"
	"github.com/steadyenv/steadyenv/internal/failure"
	"github.com/steadyenv/steadyenv/internal/poll"
	"github.com/steadyenv/steadyenv/internal/settings"
	"github.com/steadyenv/steadyenv/internal/settle"
	"github.com/steadyenv/steadyenv/internal/site"
	"github.com/steadyenv/steadyenv/internal/webhooks"
)

const (
	linesEach = 5
	lineWidth = 400
	timeLimit = 20 * time.Second
)

// Case gathers what one test has to do with, from its beginning.
type Case struct {
	Test  string
	Since failure.Time
	// OwnDir returns the test's own directory for artifacts, or "".
	OwnDir func() string

	mu      sync.Mutex
	sites   []*site.Site
	offsets map[*site.Site]int64 // of the API server's log, when the test came to it
}

// NewCase begins a case now.
func NewCase(test string) *Case {
	return &Case{Test: test, Since: failure.Now(), OwnDir: func() string { return "" }, offsets: map[*site.Site]int64{}}
}

// Involve adds a cluster.
func (c *Case) Involve(s *site.Site) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.Contains(c.sites, s) {
		return
	}
	c.sites = append(c.sites, s)
	if info, err := os.Stat(serverLog(s)); err == nil {
		c.offsets[s] = info.Size()
	}
}

func serverLog(s *site.Site) string { return filepath.Join(s.LogDir, "kube-apiserver.log") }

// Report saves the artifacts, and returns a few lines that point to them, or ""
// if the test has to do with nothing of ours.
func (c *Case) Report() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	ctx, cancel := poll.Within(context.Background(), timeLimit)
	defer cancel()
	sites, witnesses := c.running(), witnessesOf(c.Test)
	if len(sites)+len(witnesses) == 0 {
		return ""
	}
	var lines []string
	for _, s := range sites {
		for _, line := range c.findings(ctx, s) {
			lines = append(lines, fmt.Sprintf("%s: %s", s.Name, line))
		}
	}
	for _, w := range witnesses {
		lines = append(lines, w.Lines()...)
	}
	if len(lines) == 0 {
		lines = append(lines, "no dead server, panic, failed webhook call, denied request or Warning event")
	}
	var out strings.Builder
	out.WriteString("steadyenv diagnostics:")
	for _, line := range lines {
		fmt.Fprintf(&out, "\n  %.*s", lineWidth, line)
	}
	dir, err := c.save(ctx, sites, witnesses)
	if dir != "" {
		out.WriteString("\n  logs and objects: " + dir)
	}
	if err != nil {
		fmt.Fprintf(&out, "\n  not all could be saved: %.*s", lineWidth, err)
	}
	return out.String()
}

func (c *Case) running() []*site.Site {
	return slices.DeleteFunc(slices.Clone(c.sites), func(s *site.Site) bool { return !s.IsOpen() })
}

func (c *Case) findings(ctx context.Context, s *site.Site) []string {
	lines := last(s.Failures.Summary(c.Since))
	for _, t := range s.Tenants() {
		for _, note := range t.Notes() {
			lines = append(lines, t.Name()+": "+note)
		}
	}
	lines = append(lines, last(failedCalls(s, c.offsets[s]))...)
	if s.Died() != nil {
		return lines
	}
	// What cannot be read is left out: this is a best effort for a test that has already failed.
	all, _ := webhooks.All(ctx, s.Clients, s.CRDs)
	var unserved []string
	for _, hook := range s.Router.Ours(all) {
		if s.Router.ServedBy(hook.Path) == nil {
			unserved = append(unserved, hook.What+": "+webhooks.Unserved(hook.Path))
		}
	}
	return slices.Concat(lines, last(unserved), last(warnings(ctx, s)))
}

func last(lines []string) []string { return lines[max(0, len(lines)-linesEach):] }

var failedCall = regexp.MustCompile(`(failed calling webhook|conversion webhook for) .*`)

func failedCalls(s *site.Site, offset int64) (lines []string) {
	log, _ := child.ReadTail(serverLog(s), offset, 1<<20) // an attached cluster has none
	for _, call := range failedCall.FindAllString(string(log), -1) {
		call = strings.ReplaceAll(call, `\"`, `"`)
		if !strings.Contains(call, settle.Prefix) && !slices.Contains(lines, call) {
			lines = append(lines, call)
		}
	}
	return lines
}

func warnings(ctx context.Context, s *site.Site) (lines []string) {
	list, err := s.Clients.CoreV1().Events("").List(ctx, metav1.ListOptions{FieldSelector: "type=" + corev1.EventTypeWarning})
	if err != nil {
		return nil
	}
	slices.SortStableFunc(list.Items, func(a, b corev1.Event) int { return compareVersions(a.ResourceVersion, b.ResourceVersion) })
	for _, e := range list.Items {
		o := e.InvolvedObject
		lines = append(lines, fmt.Sprintf("Warning event %s on %s %s/%s: %s", e.Reason, o.Kind, o.Namespace, o.Name, e.Message))
	}
	return lines
}

// Hold keeps the case's clusters running, if STEADYENV_HOLD says so.
func (c *Case) Hold() {
	s, _ := settings.Read() // a start has reported bad values
	c.mu.Lock()
	sites := c.running()
	c.mu.Unlock()
	if s.Hold > 0 && len(sites) > 0 {
		hold(c.Test, sites, s.Hold)
	}
}
