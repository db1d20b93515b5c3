package settle

import (
	"context"
	"fmt"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/relay"
	"github.com/steadyenv/steadyenv/internal/api/traffic"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/store"
)

// checkWatches looks for a watch whose reader has yet to get an event.
func (s *session) checkWatches(ctx context.Context, v view, why *reason) error {
	for _, c := range s.clusters {
		if feed := c.Feed(); feed != nil {
			if err := feed.CatchUp(ctx); err != nil {
				return err
			}
		}
	}
	var mu sync.Mutex
	behind := func(m member, w *traffic.Watch) {
		mu.Lock()
		defer mu.Unlock()
		resource := w.Resource.GroupResource().String()
		if fault := relay.RouteTo(w.Host).Obstacle(resource); fault != "" {
			why.held = fmt.Sprintf("%s has not seen the latest %s because of %s", m.name, resource, fault)
		} else {
			why.busy = fmt.Sprintf("%s has not seen the latest %s", m.name, resource)
		}
	}
	var doubts []func(context.Context) error
	for _, m := range v {
		for _, w := range m.Traffic.Watches() {
			c := s.clusterAt(w.Host, m)
			if c == nil {
				continue
			}
			switch isBehind, sure := behindFeed(ctx, c.Feed(), w); {
			case isBehind:
				behind(m, w)
			case !sure:
				doubts = append(doubts, func(ctx context.Context) error {
					if behindList(ctx, c.Clients(), w) {
						behind(m, w)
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

// clusterAt returns the cluster that a host leads to, or nil if it is none of those being settled.
func (s *session) clusterAt(host string, m member) *running.Cluster {
	server := relay.RouteTo(host).Server
	for _, c := range s.clusters {
		if c.Host() == server {
			return c
		}
	}
	if host == m.Host {
		return m.cluster // through a proxy that is not ours
	}
	return nil
}

// behindFeed compares a watch with etcd's writes. It is not sure if the feed
// does not reach back far enough, or if only the server can apply the watch's selectors.
func behindFeed(ctx context.Context, feed *store.Feed, w *traffic.Watch) (behind, sure bool) {
	progress, resource := w.Progress(), w.Resource.GroupResource()
	if progress.Listing {
		return true, true
	}
	if feed == nil || progress.Objects != nil || !feed.Covers(ctx, resource) {
		return false, false
	}
	reached, dir, changed := feed.Reached(), store.Dir(resource), false
	sure = true
	filter := sync.OnceValue(func() filter { return newFilter(w.Scope) })
	behind, complete := feed.Any(dir, history.ParseRevision(progress.Version), func(c store.Change) bool {
		name, _ := c.Key.Below(dir)
		shown, known := filter().shows(name, c)
		changed, sure = true, sure && known
		return shown
	})
	if sure = sure && complete; sure && changed && !behind {
		w.Verified(reached.String()) // so that these changes are not gone through again
	}
	return behind, sure
}

// filter is a watch's namespace and selectors.
type filter struct {
	namespace string
	labels    labels.Selector
	fields    fields.Requirements
}

// newFilter takes selectors that the server has accepted.
func newFilter(scope traffic.Scope) filter {
	f := filter{namespace: scope.Namespace, labels: labels.Everything()}
	if selector, err := labels.Parse(scope.LabelSelector); err == nil {
		f.labels = selector
	}
	if selector, err := fields.ParseSelector(scope.FieldSelector); err == nil {
		f.fields = selector.Requirements()
	}
	return f
}

// shows reports whether a change to the object at "namespace/name" gives the
// watch an event, and whether that can be told here.
func (f filter) shows(path string, c store.Change) (shown, known bool) {
	namespace, name, _ := toolscache.SplitMetaNamespaceKey(path) // a key has no more parts
	if f.namespace != "" && f.namespace != namespace {
		return false, true
	}
	known = true
	for _, r := range f.fields {
		value, inKey := map[string]string{"metadata.name": name, "metadata.namespace": namespace}[r.Field]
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
// object that has come and gone, and takes a list that fails for no news.
func behindList(ctx context.Context, clients *kube.Clients, w *traffic.Watch) bool {
	api := clients.Metadata.Resource(w.Resource).Namespace(w.Namespace)
	opts := metav1.ListOptions{LabelSelector: w.LabelSelector, FieldSelector: w.FieldSelector}
	progress := w.Progress()
	now, err := api.List(ctx, opts)
	if err != nil {
		return false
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
		if then, err := api.List(ctx, opts); err == nil {
			seen = len(then.Items)
		}
	}
	if seen != len(now.Items) || slices.ContainsFunc(now.Items, unseen) {
		return true
	}
	w.Verified(now.ResourceVersion)
	return false
}
