package await

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/steadyenv/steadyenv/internal/api/inforce"
	"github.com/steadyenv/steadyenv/internal/api/kube"
)

// Enforced returns when the API server acts on every create, update and
// deletion so far of objects of these objects' kinds. They may be roles and
// their bindings, webhook configurations, admission policies and their
// bindings, limit ranges and priority classes. It waits for a minute unless ctx
// has a deadline.
//
// The server reads these kinds through caches, so it goes by the old state for
// some milliseconds after a write, and for policies up to a second. To see that
// it has caught up, Enforced briefly stores an object of its own of each kind.
func Enforced(ctx context.Context, cfg *rest.Config, objs ...runtime.Object) error {
	var resources []schema.GroupResource
	for _, obj := range objs {
		if obj == nil {
			return errors.New("waiting for enforcement: an object is nil")
		}
		gvk, err := apiutil.GVKForObject(obj, scheme.Scheme)
		plural, _ := meta.UnsafeGuessKindToResource(gvk)
		if err != nil || !slices.Contains(inforce.Resources(), plural.GroupResource()) {
			return fmt.Errorf("waiting for enforcement: admission and authorisation do not read a %T of kind %q", obj, gvk.Kind)
		}
		resources = append(resources, plural.GroupResource())
	}
	return run(ctx, cfg, "enforcement", time.Minute, func(ctx context.Context, c *kube.Clients) error {
		return inforce.Prover{Clients: c}.Await(ctx, resources...)
	})
}
