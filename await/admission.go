package await

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/steadyenv/steadyenv/internal/api/inforce"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/poll"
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

// Quota returns when every limit of a ResourceQuota is counted, its usage
// equals used in the resources that used names, and admission enforces that.
// It waits for a minute unless ctx has a deadline.
//
// A quota whose status is empty limits nothing, and admission sees the status a
// moment after clients do. To make sure that it has, Quota briefly stores a quota of
// its own in the namespace kube-node-lease.
func Quota(ctx context.Context, cfg *rest.Config, key client.ObjectKey, used corev1.ResourceList) error {
	return run(ctx, cfg, "quota "+key.String(), time.Minute, func(ctx context.Context, c *kube.Clients) error {
		err := poll.Until(ctx, func(ctx context.Context) error {
			quota, err := c.CoreV1().ResourceQuotas(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
			if err != nil {
				return kube.FinalIfRefused(err)
			}
			if why := uncounted(quota, used); why != "" {
				return fmt.Errorf("%s; hard: %s; used: %s; expected: %s", why, list(quota.Spec.Hard), list(quota.Status.Used), list(used))
			}
			return nil
		})
		if err != nil {
			return err
		}
		return inforce.Prover{Clients: c}.Await(ctx, inforce.Quotas)
	})
}

func uncounted(quota *corev1.ResourceQuota, want corev1.ResourceList) string {
	if len(quota.Status.Hard) == 0 && len(quota.Spec.Hard) > 0 {
		return "it has no status; is the resourcequota controller running?"
	}
	if !equality.Semantic.DeepEqual(quota.Spec.Hard, quota.Status.Hard) {
		return "its status has the limits of an earlier spec"
	}
	for name := range quota.Spec.Hard {
		if _, counted := quota.Status.Used[name]; !counted {
			return fmt.Sprintf("%s is not counted", name)
		}
	}
	for name, amount := range want {
		if have, counted := quota.Status.Used[name]; !counted || have.Cmp(amount) != 0 {
			return fmt.Sprintf("the usage of %s differs", name)
		}
	}
	return ""
}

func list(resources corev1.ResourceList) string {
	if len(resources) == 0 {
		return "none"
	}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(resources)) {
		amount := resources[name]
		parts = append(parts, fmt.Sprintf("%s=%s", name, &amount))
	}
	return strings.Join(parts, ", ")
}
