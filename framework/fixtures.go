package framework

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/kube"
	"github.com/steadyenv/steadyenv/internal/poll"
	"github.com/steadyenv/steadyenv/internal/purge"
	"github.com/steadyenv/steadyenv/internal/site"
)

// Namespace creates a unique namespace named after t, the same in each
// cluster, and deletes it with all in it when t ends.
func Namespace(t TB, clusters ...*cluster.Cluster) string {
	t.Helper()
	s := scopeOf(t)
	name := kube.UniqueName(cmp.Or(t.Name(), "suite"))
	created := s.newFixtures()
	s.must(func(ctx context.Context) error {
		if len(clusters) == 0 || slices.Contains(clusters, nil) {
			return errors.New("framework.Namespace needs one or more started clusters")
		}
		ctx, cancel := poll.Within(ctx, purge.Patience)
		defer cancel()
		for _, c := range clusters {
			st := site.Of(c)
			s.Involve(st)
			created.add(fixture{st, corev1.SchemeGroupVersion.WithResource("namespaces"), client.ObjectKey{Name: name}})
			_, err := st.Clients.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
			if err == nil {
				err = st.AwaitNamespace(ctx, name)
			}
			if err != nil {
				return fmt.Errorf("creating namespace %s in cluster %q: %w", name, c.Name(), err)
			}
		}
		return nil
	})
	return name
}

// Create creates the objects in order, and fills them in. When t ends it
// deletes them in reverse, each awaited, while t's operators still run.
func Create(t TB, c *cluster.Cluster, objs ...client.Object) {
	t.Helper()
	s := scopeOf(t)
	s.Involve(site.Of(c))
	created := s.newFixtures()
	s.must(func(ctx context.Context) error {
		for _, obj := range objs {
			if err := create(ctx, c, obj, created); err != nil {
				return fmt.Errorf("creating %T %s in cluster %q: %w", obj, client.ObjectKeyFromObject(obj), c.Name(), err)
			}
		}
		return nil
	})
}

func create(ctx context.Context, c *cluster.Cluster, obj client.Object, created *fixtures) error {
	ctx, cancel := poll.Within(ctx, 2*purge.Patience)
	defer cancel()
	gvk, err := c.Client().GroupVersionKindFor(obj)
	if err != nil {
		return err
	}
	mapping, err := c.Client().RESTMapper().RESTMapping(gvk.GroupKind(), gvk.Version)
	if err == nil {
		err = c.Client().Create(ctx, obj)
	}
	if err != nil {
		return err
	}
	key := client.ObjectKeyFromObject(obj)
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		key.Namespace = ""
	}
	created.add(fixture{site.Of(c), mapping.Resource, key})
	return nil
}

type fixture struct {
	site     *site.Site
	resource schema.GroupVersionResource
	key      client.ObjectKey
}

// fixtures are the objects of one call.
type fixtures struct {
	scope *scope
	list  []fixture
}

func (s *scope) newFixtures() *fixtures {
	s.t.Helper()
	f := &fixtures{scope: s}
	s.fixture(f.remove)
	return f
}

func (f *fixtures) add(one fixture) {
	f.scope.mu.Lock()
	defer f.scope.mu.Unlock()
	f.list = append(f.list, one)
}

func (f *fixtures) remove(ctx context.Context) error {
	f.scope.mu.Lock()
	list := slices.Clone(f.list)
	f.scope.mu.Unlock()
	var errs []error
	patience := purge.Patience
	for _, one := range slices.Backward(list) {
		if one.site.Died() != nil {
			continue
		}
		ctx, cancel := poll.Within(ctx, patience)
		err := one.site.Purger().Object(ctx, one.resource, one.key)
		cancel()
		if err != nil {
			errs = append(errs, fmt.Errorf("deleting %s %s in cluster %q: %w", one.resource.GroupResource(), one.key.Name, one.site.Name, err))
			patience = purge.Patience / 15 // what blocks one object tends to block the rest
		}
	}
	return errors.Join(errs...)
}
