package controllers

import (
	"context"
	"fmt"
	"maps"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/steadyenv/steadyenv/internal/api/inforce"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/workloads"
)

// probe returns when each controller that can show it has done some work. The
// namespace controller cannot: it sleeps for 5 s before it does anything.
func (r *Runner) probe(ctx context.Context, v *view) error {
	probes := map[string]func(context.Context, *view) error{
		garbageCollector: r.probeCollector,
		resourceQuota:    r.probeQuota,
	}
	for name := range fillers {
		probes[name] = func(ctx context.Context, _ *view) error {
			builtIn := []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic, corev1.NamespaceNodeLease}
			return catch.Each(ctx, -1, builtIn, func(ctx context.Context, namespace string) error { return r.awaitFiller(ctx, name, namespace) })
		}
	}
	return catch.Each(ctx, -1, slices.Collect(maps.Keys(probes)), func(ctx context.Context, name string) error {
		if !r.Names.Has(name) {
			return nil
		}
		if err := probes[name](ctx, v); err != nil {
			return fmt.Errorf("waiting for %s to work: %w", name, err)
		}
		return nil
	})
}

// probeCollector makes an object with a missing owner of every custom kind.
// It is collected only if all those kinds are known, and no custom object,
// whose schema we could not satisfy, is needed.
func (r *Runner) probeCollector(ctx context.Context, v *view) error {
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: inforce.NewName()}}
	own := func(apiVersion, kind string) {
		lease.OwnerReferences = append(lease.OwnerReferences, metav1.OwnerReference{APIVersion: apiVersion, Kind: kind, Name: lease.Name, UID: uuid.NewUUID()})
	}
	own("v1", "ConfigMap")
	for _, crd := range v.crds {
		if version := v.visible(crd); version != "" {
			own(crd.Spec.Group+"/"+version, crd.Spec.Names.Kind)
		}
	}
	return inforce.With(ctx, r.Clients.CoordinationV1().Leases(inforce.Namespace), lease, func(stored *coordinationv1.Lease) error {
		leases := r.Clients.Metadata.Resource(coordinationv1.SchemeGroupVersion.WithResource("leases")).Namespace(inforce.Namespace)
		return kube.AwaitGone(ctx, leases, stored)
	})
}

func (r *Runner) probeQuota(ctx context.Context, v *view) error {
	plenty := resource.MustParse("1G")
	hard := corev1.ResourceList{"count/configmaps": plenty}
	for _, crd := range v.crds {
		if crd.Spec.Scope == apiextensionsv1.NamespaceScoped && v.visible(crd) != "" {
			hard[corev1.ResourceName("count/"+crd.Name)] = plenty
		}
	}
	api := r.Clients.CoreV1().ResourceQuotas(inforce.Namespace)
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: inforce.NewName()}, Spec: corev1.ResourceQuotaSpec{Hard: countable(hard)}}
	return inforce.With(ctx, api, quota, func(*corev1.ResourceQuota) error {
		return poll.Until(ctx, func(ctx context.Context) error {
			now, err := api.Get(ctx, quota.Name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			for name := range quota.Spec.Hard {
				if _, counted := now.Status.Used[name]; !counted {
					return fmt.Errorf("%s is not counted", name)
				}
			}
			return nil
		})
	})
}

// countable drops the names that are too long for any quota.
func countable(hard corev1.ResourceList) corev1.ResourceList {
	for name := range hard {
		if len(name) > len("count/")+63 {
			delete(hard, name)
		}
	}
	return hard
}

// fillers are the controllers that put an object into each namespace, with a check that it is there.
var fillers = map[string]func(ctx context.Context, r *Runner, namespace string) error{
	serviceAccount: func(ctx context.Context, r *Runner, namespace string) error {
		_, err := r.Clients.CoreV1().ServiceAccounts(namespace).Get(ctx, "default", metav1.GetOptions{})
		return err
	},
	workloads.RootCAPublisher: func(ctx context.Context, r *Runner, namespace string) error {
		_, err := r.Clients.CoreV1().ConfigMaps(namespace).Get(ctx, "kube-root-ca.crt", metav1.GetOptions{})
		return err
	},
}

// AwaitNamespace waits for a namespace's default service account and kube-root-ca.crt, if their controllers run.
func (r *Runner) AwaitNamespace(ctx context.Context, name string) error {
	if process := r.Working(); process != nil {
		var cancel context.CancelFunc
		ctx, cancel = process.UntilItDies(ctx)
		defer cancel()
	}
	for controller := range fillers {
		if !r.Names.Has(controller) {
			continue
		}
		if err := r.awaitFiller(ctx, controller, name); err != nil {
			return err
		}
	}
	return nil
}

func (r *Runner) awaitFiller(ctx context.Context, controller, namespace string) error {
	return poll.Until(ctx, func(ctx context.Context) error {
		if err := fillers[controller](ctx, r, namespace); err != nil {
			return fmt.Errorf("namespace %s: %w", namespace, err)
		}
		return nil
	})
}
