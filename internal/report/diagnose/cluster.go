package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/hooklist"
	"github.com/steadyenv/steadyenv/internal/api/inforce"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/conversion"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/webhooks"
	"github.com/steadyenv/steadyenv/internal/host/child"
	"github.com/steadyenv/steadyenv/internal/report/blame"
)

// answerLimit is how long a server gets to show that it is not frozen.
const answerLimit = 3 * time.Second

// clusterEvidence is what a cluster contributes to a failed test's diagnostics.
type clusterEvidence struct {
	cluster *running.Cluster
	// ready is the cluster's revision when it had started, and since is the last record by then.
	ready history.Revision
	since history.Seq
	// down is set if examine has found the servers frozen or ended, so that no later step waits for them again.
	down atomic.Bool
}

// Cluster returns the evidence of a cluster that has just started.
func Cluster(ctx context.Context, c *running.Cluster) blame.Evidence {
	e := &clusterEvidence{cluster: c, since: history.Now()}
	// If the revision cannot be read, as by a user who may not list, every object is saved.
	if list, err := c.Clients().CoreV1().Namespaces().List(ctx, metav1.ListOptions{Limit: 1}); err == nil {
		e.ready = history.ParseRevision(list.ResourceVersion)
	}
	return e
}

// Clusters returns all clusters that run in this process.
func Clusters() (clusters []*running.Cluster) {
	for _, subject := range blame.Everything() {
		if e, ok := subject.Evidence.(*clusterEvidence); ok {
			clusters = append(clusters, e.cluster)
		}
	}
	return clusters
}

// revisionAt returns the cluster's revision at a place, as far as its history tells.
func (e *clusterEvidence) revisionAt(place history.Seq) history.Revision {
	if next := e.firstRecord(func(r *history.Record) bool { return r.Seq > place && r.Change != nil }); next != nil {
		return next.Change.Revision - 1
	}
	if storage, _ := e.cluster.Storage(); storage != nil {
		return storage.Feed.Reached()
	}
	return e.ready
}

func (e *clusterEvidence) Name() string { return e.cluster.Name() }

// firstRecord returns the oldest record that matches, or nil.
func (e *clusterEvidence) firstRecord(matches func(*history.Record) bool) *history.Record {
	records, _ := e.cluster.History().Since(e.since)
	if i := slices.IndexFunc(records, matches); i >= 0 {
		return records[i]
	}
	return nil
}

// recordsAs returns the history, with another name for the cluster.
func (e *clusterEvidence) recordsAs(name string) []*history.Record {
	records, _ := e.cluster.History().Since(0)
	for i, r := range records {
		if r.Cluster == e.Name() && name != e.Name() {
			renamed := *r
			renamed.Cluster, records[i] = name, &renamed
		}
	}
	return records
}

func (e *clusterEvidence) hasOperators() bool {
	return e.cluster.Ended() == nil && len(e.cluster.List(history.Operator)) > 0
}

// examine brings the history up to date. It returns an error if a server is frozen, since no failure in the background reports that.
func (e *clusterEvidence) examine(ctx context.Context) (frozen error) {
	ctx, cancel := poll.Within(ctx, answerLimit)
	defer cancel()
	if e.cluster.Ended() == nil {
		frozen = e.cluster.Backing().Unresponsive(ctx)
	}
	e.down.Store(frozen != nil || e.cluster.Ended() != nil)
	if storage, _ := e.cluster.Storage(); storage != nil && !e.down.Load() {
		_ = storage.Feed.CatchUp(ctx) // the story then lacks the last changes
	}
	return frozen
}

// notes returns the lines about what the history does not show. opened is when the test began, and began is when it first wrote.
func (e *clusterEvidence) notes(ctx context.Context, since history.Seq, opened, began time.Time, isOurs func(history.Object) bool) (lines []string) {
	for _, component := range e.cluster.List() {
		if noter, ok := component.(running.Noter); ok {
			lines = append(lines, prefixed(component.Observe().Tap.Actor().Name, noter.Notes())...)
		}
	}
	admissions, conversions := e.failedCalls(opened, cmp.Or(began, opened))
	if e.down.Load() {
		return slices.Concat(lines, admissions, conversions)
	}
	return slices.Concat(lines, admissions, e.unserved(ctx, strings.Join(slices.Concat(admissions, conversions), "\n")), e.warnings(ctx, e.revisionAt(since), isOurs), conversions)
}

// unserved explains each failed webhook call whose path no running operator serves.
func (e *clusterEvidence) unserved(ctx context.Context, failedCalls string) (lines []string) {
	// What cannot be read is left out: this is a best effort for a test that has already failed.
	all, _ := hooklist.All(ctx, e.cluster.Clients(), e.cluster.CRDs())
	here, _ := e.cluster.Router().Sort(all)
	for _, hook := range here {
		if e.cluster.Router().ServedBy(hook.Path) == nil && strings.Contains(failedCalls, hook.Path+"?") {
			lines = append(lines, webhooks.Unserved(hook.Path))
		}
	}
	return lines
}

// logTime is how the API server's lines spell the time, which sorts as text.
const logTime = "0102 15:04:05.000000"

var failedCall = regexp.MustCompile(`(?m)^.(\d{4} \S+) .*?((failed calling webhook "[^"]*"|conversion webhook for \S+ \S+).*)`)

// failedCalls returns the last failure of each webhook. Those before the test's first write are left out, since
// a Reset stops the operators while others still call them. The exception is a conversion that is still not served.
func (e *clusterEvidence) failedCalls(opened, began time.Time) (admissions, conversions []string) {
	log, _ := child.ReadTail(filepath.Join(e.cluster.Describe().LogDir, "kube-apiserver.log"), 0, 1<<20) // an attached cluster has none
	last, unserved := map[string]string{}, e.cluster.Router().ServedBy(webhooks.ConversionPath) == nil
	for _, match := range failedCall.FindAllStringSubmatch(strings.ReplaceAll(string(log), `\"`, `"`), -1) {
		at, line, webhook := match[1], match[2], match[3]
		// The server's caches keep trying a conversion that is off, which is no news.
		isNews := !strings.Contains(line, inforce.Prefix) && !strings.Contains(line, conversion.OffHost)
		if isNews && (at >= began.Format(logTime) || unserved && at >= opened.Format(logTime) && strings.HasPrefix(line, "conversion")) {
			last[webhook] = line
		}
	}
	for _, line := range slices.Sorted(maps.Values(last)) {
		if strings.HasPrefix(line, "conversion") {
			conversions = append(conversions, line)
		} else {
			admissions = append(admissions, line)
		}
	}
	return admissions, conversions
}

// warnings returns the test's last two Warning events that differ in their reason.
func (e *clusterEvidence) warnings(ctx context.Context, after history.Revision, isOurs func(history.Object) bool) (lines []string) {
	list, err := e.cluster.Clients().CoreV1().Events("").List(ctx, metav1.ListOptions{FieldSelector: "type=" + corev1.EventTypeWarning})
	if err != nil {
		return nil
	}
	slices.SortStableFunc(list.Items, func(a, b corev1.Event) int { return cmp.Compare(revisionOf(&b), revisionOf(&a)) })
	reasons := sets.New[string]()
	for _, event := range list.Items {
		o := event.InvolvedObject
		if len(lines) < 2 && !reasons.Has(event.Reason) && revisionOf(&event) > after && isOurs(history.Object{Namespace: o.Namespace, Name: o.Name}) {
			reasons.Insert(event.Reason)
			lines = append(lines, fmt.Sprintf("Warning event %s on %s %s/%s: %s", event.Reason, o.Kind, o.Namespace, o.Name, event.Message))
		}
	}
	return lines
}

func revisionOf(o metav1.Object) history.Revision {
	return history.ParseRevision(o.GetResourceVersion())
}

func (e *clusterEvidence) save(ctx context.Context, dir string, hider secrets.Hider) error {
	err := saveLogs(e.cluster.Describe().LogDir, dir, hider.Hide)
	if e.down.Load() {
		return err
	}
	return errors.Join(err, e.saveObjects(ctx, filepath.Join(dir, "objects.yaml"), hider))
}
