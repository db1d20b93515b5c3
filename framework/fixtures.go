package framework

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/inforce"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/purge"
	"github.com/steadyenv/steadyenv/internal/base/locked"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/report/blame"
	"github.com/steadyenv/steadyenv/internal/run/settle"
)

// Namespace creates a unique namespace named after t, the same in each
// cluster, and deletes it with all in it when t ends.
func Namespace(t TB, clusters ...*cluster.Cluster) string {
	t.Helper()
	_, err := running.All(clusters)
	check(t, "Namespace", err)
	name := kube.UniqueName(cmp.Or(t.Name(), "suite"))
	for _, c := range clusters {
		namespace := &unstructured.Unstructured{} // the cluster's scheme need not have the type
		namespace.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Namespace"))
		namespace.SetName(name)
		Create(t, c, namespace)
	}
	return name
}

// Create creates the objects in order, and fills them in. It returns when they
// have taken effect: a CRD is served, and a role, a webhook configuration or an
// admission policy is enforced. When t ends it deletes them in reverse, each
// awaited, while t's operators still run. On a cluster without one, it removes their finalizers.
func Create(t TB, c *cluster.Cluster, objs ...client.Object) {
	t.Helper()
	rc, err := running.Of(c)
	if slices.ContainsFunc(objs, func(obj client.Object) bool { return obj == nil || reflect.ValueOf(obj).IsZero() }) {
		err = errors.New("an object is nil")
	}
	check(t, "Create", err)
	s := scopeOf(t)
	s.owner.Mention(blame.Of(c))
	f, older := &fixtures{cluster: rc}, len(s.fixtures.All())
	s.fixtures.Add(f.remove)
	s.cleanup(func(ctx context.Context) error { return s.removeFixtures(ctx, older) })
	s.must(func(ctx context.Context) error {
		return running.Do(ctx, "creating fixtures", []*running.Cluster{rc}, func(ctx context.Context) error {
			for _, obj := range objs {
				if err := f.create(ctx, c.Client(), obj); err != nil {
					return fmt.Errorf("creating %T %s: %w", obj, client.ObjectKeyFromObject(obj), err)
				}
			}
			return f.awaitEnforced(ctx)
		})
	})
}

// fixtures are the objects of one call.
type fixtures struct {
	cluster    *running.Cluster
	list       locked.List[fixture]
	unenforced locked.List[schema.GroupResource]
}

type fixture struct {
	resource schema.GroupVersionResource
	key      client.ObjectKey
}

func (f *fixtures) create(ctx context.Context, cl client.Client, obj client.Object) error {
	ctx, cancel := poll.Within(ctx, 2*purge.Patience)
	defer cancel()
	gvk, err := cl.GroupVersionKindFor(obj)
	if err != nil {
		return err
	}
	mapping, err := cl.RESTMapper().RESTMapping(gvk.GroupKind(), gvk.Version)
	if err != nil {
		return err
	}
	resource := mapping.Resource.GroupResource()
	// A quota limits nothing until it has been counted, which await.Quota waits for.
	enforced := slices.Contains(inforce.Resources(), resource) && resource != inforce.Quotas
	if !enforced {
		if err := f.awaitEnforced(ctx); err != nil {
			return err
		}
	}
	if err := cl.Create(ctx, obj); err != nil {
		return err
	}
	key := client.ObjectKeyFromObject(obj)
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		key.Namespace = ""
	}
	if f.list.Add(fixture{mapping.Resource, key}); enforced {
		f.unenforced.Add(resource)
	}
	switch resource {
	case corev1.Resource("namespaces"):
		return f.cluster.AwaitNamespace(ctx, key.Name)
	case crdstate.GVR.GroupResource():
		return f.awaitServed(ctx, key.Name)
	}
	return nil
}

// awaitServed installs the CRD as it is stored, which changes nothing and waits for all that an install does.
func (f *fixtures) awaitServed(ctx context.Context, name string) error {
	stored, err := f.cluster.Clients().CRDs.CustomResourceDefinitions().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	return f.cluster.ChangeCRDs(ctx, func() error {
		return crdinstall.Install(ctx, f.cluster.Describe().Config, []crdinstall.CRD{{Object: stored}}, crdinstall.Options{})
	})
}

func (f *fixtures) awaitEnforced(ctx context.Context) error {
	ctx, cancel := poll.Within(ctx, 2*purge.Patience)
	defer cancel()
	return f.cluster.Prover().Await(ctx, f.unenforced.Cut(0)...)
}

func (f *fixtures) remove(ctx context.Context) error {
	list, c := f.list.All(), f.cluster
	if len(list) == 0 || c.Ended() != nil {
		return nil
	}
	errs := []error{endOutage(ctx, c)}
	purger, patience, unserved := c.Purger(ctx), purge.Patience, servesNoFinalizers(c)
	for _, one := range slices.Backward(list) {
		remove := func(limit time.Duration) error {
			ctx, cancel := poll.Within(ctx, limit)
			defer cancel()
			return purger.Object(ctx, one.resource, one.key)
		}
		var err error
		if unserved && !purger.StripAll {
			err = remove(strangersPatience)
			purger.StripAll = err != nil
		}
		if !unserved || purger.StripAll {
			err = remove(patience)
		}
		if err != nil && c.Ended() == nil {
			errs = append(errs, fmt.Errorf("deleting %s %s in cluster %q: %w", one.resource.GroupResource(), one.key.Name, c.Name(), err))
			patience = purge.Patience / 15 // what blocks one object tends to block the rest
		}
		f.unenforced.Add(one.resource.GroupResource())
	}
	// The next test must not meet what this one has deleted.
	if err := f.awaitEnforced(ctx); c.Ended() == nil {
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// strangersPatience is how long a finalizer is left to an operator that we do not know of, such as one on another cluster.
const strangersPatience = time.Second

// servesNoFinalizers reports whether a cluster is ours and has no operator, as when a test calls Reconcile itself.
func servesNoFinalizers(c *running.Cluster) bool {
	_, attached := c.Storage()
	return attached == nil && len(c.List(history.Operator)) == 0 && settle.RefuseStrangers([]*running.Cluster{c}) == nil
}

// removeFixtures deletes all but the oldest n fixtures, newest first.
func (s *scope) removeFixtures(ctx context.Context, n int) (err error) {
	for _, remove := range slices.Backward(s.fixtures.Cut(n)) {
		err = errors.Join(err, remove(ctx))
	}
	return err
}

// endOutage starts an API server that the test has left stopped, for a cleanup that needs it.
func endOutage(ctx context.Context, c *running.Cluster) error {
	return running.Exclusively(ctx, []*running.Cluster{c}, func() error { return c.EndOutage(ctx) })
}
