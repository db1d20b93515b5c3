package diagnose

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/steadyenv/steadyenv/internal/api/hooklist"
	"github.com/steadyenv/steadyenv/internal/api/inforce"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/webhooks"
	"github.com/steadyenv/steadyenv/internal/host/child"
	"github.com/steadyenv/steadyenv/internal/report/blame"
)

// answerLimit is how long a server gets to show that it is not frozen.
const answerLimit = 3 * time.Second

// clusterEvidence is a cluster's, from some moment on.
type clusterEvidence struct {
	cluster *running.Cluster
	// ready is the resource version when the cluster had started.
	ready     string
	logOffset int64 // in the API server's log
	// down is what Findings has found out, so that Save does not wait again.
	down atomic.Bool
}

// Cluster returns the evidence of a cluster that has just started.
func Cluster(ctx context.Context, c *running.Cluster) blame.Evidence {
	e := &clusterEvidence{cluster: c}
	// Without it, as for a user who may not list, every object is saved.
	if list, err := c.Clients().CoreV1().Namespaces().List(ctx, metav1.ListOptions{Limit: 1}); err == nil {
		e.ready = list.ResourceVersion
	}
	return e
}

func (e *clusterEvidence) Name() string { return e.cluster.Name() }

func (e *clusterEvidence) serverLog() string {
	return filepath.Join(e.cluster.Describe().LogDir, "kube-apiserver.log")
}

func (e *clusterEvidence) FromNow() blame.Evidence {
	later := &clusterEvidence{cluster: e.cluster, ready: e.ready}
	if info, err := os.Stat(e.serverLog()); err == nil {
		later.logOffset = info.Size()
	}
	return later
}

func (e *clusterEvidence) Findings(ctx context.Context) (lines []string) {
	c := e.cluster
	down := c.Ended()
	if down == nil {
		ctx, cancel := poll.Within(ctx, answerLimit)
		defer cancel()
		if down = c.Backing().Unresponsive(ctx); down != nil {
			lines = append(lines, down.Error())
		}
	}
	e.down.Store(down != nil)
	calls := e.failedCalls()
	lines = append(lines, calls[:min(len(calls), linesEach)]...)
	var timelines []string
	for _, component := range c.List() {
		if noter, ok := component.(running.Noter); ok {
			notes, writes := noter.Notes()
			lines = append(lines, prefixed(component.Observe().Tap.Actor().Name, notes)...)
			timelines = append(timelines, prefixed(component.Observe().Tap.Actor().Name, writes[max(0, len(writes)-2*linesEach):])...)
		}
	}
	if down == nil {
		lines = slices.Concat(lines, e.unserved(ctx, strings.Join(calls, "\n")), last(warnings(ctx, c.Clients())))
	}
	return append(lines, timelines...)
}

// unserved explains the calls that failed for want of an operator, and counts the other webhooks without one.
func (e *clusterEvidence) unserved(ctx context.Context, failedCalls string) (lines []string) {
	// What cannot be read is left out: this is a best effort for a test that has already failed.
	all, _ := hooklist.All(ctx, e.cluster.Clients(), e.cluster.CRDs())
	here, _ := e.cluster.Router().Sort(all)
	var uncalled []string
	for _, hook := range here {
		switch {
		case e.cluster.Router().ServedBy(hook.Path) != nil:
		case strings.Contains(failedCalls, hook.Path+"?"):
			lines = append(lines, webhooks.Unserved(hook.Path))
		default:
			uncalled = append(uncalled, hook.Path)
		}
	}
	if slices.Sort(uncalled); len(uncalled) > 0 {
		lines = append(lines, "not seen to matter: no running operator serves "+strings.Join(slices.Compact(uncalled), ", "))
	}
	return lines
}

var failedCall = regexp.MustCompile(`(failed calling webhook "[^"]*"|conversion webhook for \S+ \S+).*`)

// failedCalls returns the last failure of each webhook. Conversions come last: the
// watch cache goes on trying them for objects that an earlier test has left.
func (e *clusterEvidence) failedCalls() (lines []string) {
	log, _ := child.ReadTail(e.serverLog(), e.logOffset, 1<<20) // an attached cluster has none
	admissions, conversions := map[string]string{}, map[string]string{}
	for _, match := range failedCall.FindAllStringSubmatch(strings.ReplaceAll(string(log), `\"`, `"`), -1) {
		switch line, webhook := match[0], match[1]; {
		case strings.Contains(line, inforce.Prefix):
		case strings.HasPrefix(webhook, "conversion"):
			conversions[webhook] = line
		default:
			admissions[webhook] = line
		}
	}
	return append(slices.Sorted(maps.Values(admissions)), slices.Sorted(maps.Values(conversions))...)
}

func warnings(ctx context.Context, clients *kube.Clients) (lines []string) {
	list, err := clients.CoreV1().Events("").List(ctx, metav1.ListOptions{FieldSelector: "type=" + corev1.EventTypeWarning})
	if err != nil {
		return nil
	}
	slices.SortStableFunc(list.Items, func(a, b corev1.Event) int {
		order, _ := resourceversion.CompareResourceVersion(a.ResourceVersion, b.ResourceVersion)
		return order
	})
	for _, e := range list.Items {
		o := e.InvolvedObject
		lines = append(lines, fmt.Sprintf("Warning event %s on %s %s/%s: %s", e.Reason, o.Kind, o.Namespace, o.Name, e.Message))
	}
	return lines
}

func (e *clusterEvidence) Save(ctx context.Context, dir string) error {
	errs := []error{saveLogs(e.cluster.Describe().LogDir, dir)}
	for _, component := range e.cluster.List() {
		if noter, ok := component.(running.Noter); ok {
			if _, writes := noter.Notes(); len(writes) > 0 {
				file := unused(filepath.Join(dir, kube.Slug(component.Observe().Tap.Actor().Name, 60)+"-writes")) + ".log"
				errs = append(errs, os.WriteFile(file, []byte(strings.Join(writes, "\n")+"\n"), 0o600))
			}
		}
	}
	if !e.down.Load() {
		errs = append(errs, e.saveObjects(ctx, filepath.Join(dir, "objects.yaml")))
	}
	return errors.Join(errs...)
}
