package settle

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/control/running"
)

// checkWatches looks for a watch whose reader has yet to get an event.
func (s *session) checkWatches(ctx context.Context, v view, why *reason) error {
	if err := s.catchUp(ctx, v); err != nil {
		return err
	}
	var mu sync.Mutex
	behind := func(m member, w *tap.Exchange, doubt error) {
		mu.Lock()
		defer mu.Unlock()
		if fault := w.Obstacle(); fault != nil {
			why.held = fmt.Sprintf("%s has not seen the latest %s because of %s", m, w.Resource, fault)
		} else if doubt != nil {
			why.busy = fmt.Sprintf("nothing shows that %s has seen the latest %s, since they cannot be listed: %v", m, w.Resource, doubt)
		} else {
			why.busy = fmt.Sprintf("%s has not seen the latest %s", m, w.Resource)
		}
	}
	var doubts []func(context.Context) error
	for _, m := range v {
		for _, w := range m.Tap.Watches() {
			c := s.clusterOf(w, m)
			if c == nil {
				continue
			}
			// Only the server knows which objects are in a shard. Parsing every query at each look would be slow.
			if url := w.HTTP.URL; strings.Contains(url.RawQuery, "shardSelector") && url.Query().Has("shardSelector") {
				why.waitOut(attachedQuiet, view{m}.lastActive(s.began), m, "has not been silent for")
				continue
			}
			switch isBehind, sure := behindFeed(ctx, c, w); {
			case isBehind:
				behind(m, w, nil)
			case !sure:
				doubts = append(doubts, func(ctx context.Context) error {
					if isBehind, err := behindList(ctx, c.Clients(), w); isBehind || err != nil {
						behind(m, w, err)
					}
					return context.Cause(ctx)
				})
			}
		}
	}
	if !why.idle() {
		return nil
	}
	return catch.Parallel(ctx, doubts...)
}

// catchUp returns when the histories have every write so far. An interim look asks etcd only if one of the components has written.
func (s *session) catchUp(ctx context.Context, v view) error {
	written := 1
	for _, m := range v {
		written += m.Tap.Written()
	}
	if s.interim && written == s.caughtUpAt {
		return nil
	}
	for _, c := range s.clusters {
		if storage, _ := c.Storage(); storage != nil {
			if err := storage.Feed.CatchUp(ctx); err != nil {
				return err
			}
		}
	}
	s.caughtUpAt = written
	return nil
}

// clusterOf returns the cluster that a request goes to, or nil if it is none of those being settled.
func (s *session) clusterOf(x *tap.Exchange, m member) *running.Cluster {
	for _, c := range s.clusters {
		if c.Host() == x.Route.Server.Host {
			return c
		}
	}
	if x.HTTP.URL.Host == m.Host {
		return m.cluster // through a proxy that is not ours
	}
	return nil
}

// behindFeed compares a watch with etcd's writes. It is not sure if the feed
// does not reach back far enough, or if only the server can apply the watch's selectors.
func behindFeed(ctx context.Context, c *running.Cluster, w *tap.Exchange) (behind, sure bool) {
	progress, resource := w.Progress(), w.GVR.GroupResource()
	if progress.Listing {
		return true, true
	}
	storage, _ := c.Storage()
	if storage == nil || progress.Objects != nil || !storage.Feed.Covers(ctx, resource) {
		return false, false
	}
	reached := storage.Feed.Reached()
	changes, sure := storage.Feed.Changes(resource, history.ParseRevision(progress.Version))
	if len(changes) == 0 {
		return false, sure
	}
	filter := newFilter(w.Namespace, w.Selectors())
	for _, change := range slices.Backward(changes) {
		shown, known := filter.shows(change)
		if shown {
			return true, true
		}
		sure = sure && known
	}
	if sure {
		w.Verified(reached.String()) // so that these changes are not gone through again
	}
	return false, sure
}

// filter is a watch's namespace and selectors.
type filter struct {
	namespace string
	labels    labels.Selector
	fields    fields.Requirements
}

// newFilter takes selectors that the server has accepted.
func newFilter(namespace string, scope metav1.ListOptions) filter {
	f := filter{namespace: namespace, labels: labels.Everything()}
	if selector, err := labels.Parse(scope.LabelSelector); err == nil {
		f.labels = selector
	}
	if selector, err := fields.ParseSelector(scope.FieldSelector); err == nil {
		f.fields = selector.Requirements()
	}
	return f
}

// shows reports whether a change gives the watch an event, and whether that can be told here.
func (f filter) shows(c *history.Change) (shown, known bool) {
	if f.namespace != "" && f.namespace != c.Namespace {
		return false, true
	}
	known = true
	for _, r := range f.fields {
		value, inKey := map[string]string{"metadata.name": c.Name, "metadata.namespace": c.Namespace}[r.Field]
		if inKey && (value == r.Value) == (r.Operator == selection.NotEquals) {
			return false, true
		}
		known = known && inKey
	}
	if f.labels.Empty() {
		return known, known
	}
	// An object that leaves the selection gives an event too.
	for _, value := range [][]byte{c.Before, c.After} {
		if len(value) == 0 {
			continue
		}
		object, err := codec.Meta(value)
		if err != nil {
			return false, false
		}
		if f.labels.Matches(labels.Set(object.Labels)) {
			return known, known
		}
	}
	return false, true
}

// behindList asks the server for what the watch selects now. It cannot see an
// object that has come and gone.
func behindList(ctx context.Context, clients *kube.Clients, w *tap.Exchange) (bool, error) {
	api := clients.Metadata.Resource(w.GVR).Namespace(w.Namespace)
	opts := w.Selectors()
	progress := w.Progress()
	now, err := api.List(ctx, opts)
	if err != nil {
		return false, client.IgnoreNotFound(err) // the kind has gone, and its watch is about to end
	}
	unseen := func(o metav1.PartialObjectMetadata) bool { return kube.Newer(o.ResourceVersion, progress.Version) }
	seen := len(now.Items)
	if progress.Objects != nil {
		seen = len(progress.Objects)
		unseen = func(o metav1.PartialObjectMetadata) bool {
			return progress.Objects[client.ObjectKeyFromObject(&o)] != o.ResourceVersion
		}
	} else if kube.Newer(now.ResourceVersion, progress.Version) && !slices.ContainsFunc(now.Items, unseen) {
		// Deletions show only against the list as it was.
		opts.ResourceVersion, opts.ResourceVersionMatch = progress.Version, metav1.ResourceVersionMatchExact
		then, err := api.List(ctx, opts)
		switch {
		case err == nil:
			seen = len(then.Items)
		case !apierrors.IsResourceExpired(err): // a watch whose version has been compacted has had time to get every deletion
			return false, err
		}
	}
	if seen != len(now.Items) || slices.ContainsFunc(now.Items, unseen) {
		return true, nil
	}
	w.Verified(now.ResourceVersion)
	return false, nil
}
