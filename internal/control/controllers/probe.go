package controllers

import (
	"context"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/steadyenv/steadyenv/internal/api/inforce"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/workloads"
)

// probe returns when each controller that can show it has done some work. The namespace
// controller is not among them, since it sleeps for 5 s before it does anything.
func (r *Runner) probe(ctx context.Context, v *view) error {
	ifRuns := func(name string, probe func(context.Context, *view) error) func(context.Context) error {
		return func(ctx context.Context) error {
			if !r.Names.Has(name) {
				return nil
			}
			if err := probe(ctx, v); err != nil {
				return fmt.Errorf("waiting for %s to work: %w", name, err)
			}
			return nil
		}
	}
	return catch.Parallel(ctx, ifRuns(garbageCollector, r.probeCollector), ifRuns(resourceQuota, r.probeQuota), func(ctx context.Context) error {
		builtIn := []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic, corev1.NamespaceNodeLease}
		return catch.Each(ctx, -1, builtIn, r.AwaitNamespace)
	})
}

// probeCollector makes a lease that has a missing owner of every custom kind. The garbage collector deletes it
// only when it knows all those kinds. This needs no custom object, whose schema we might not be able to satisfy.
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
	// No controller creates this kind. A create that meets the quota's deletion gets a 404, after which the publisher of kube-root-ca.crt gives up.
	hard := corev1.ResourceList{"count/replicationcontrollers": plenty}
	for _, crd := range v.crds {
		// No quota can name a resource whose name is longer than a label.
		if crd.Spec.Scope == apiextensionsv1.NamespaceScoped && v.visible(crd) != "" && len(crd.Name) <= validation.DNS1123LabelMaxLength {
			hard[corev1.ResourceName("count/"+crd.Name)] = plenty
		}
	}
	api := r.Clients.CoreV1().ResourceQuotas(inforce.Namespace)
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: inforce.NewName()}, Spec: corev1.ResourceQuotaSpec{Hard: hard}}
	return inforce.With(ctx, api, quota, func(*corev1.ResourceQuota) error {
		return r.afterEachWrite(ctx, func(ctx context.Context) error {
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

// AwaitNamespace waits for a namespace's default service account and kube-root-ca.crt, if their controllers run.
func (r *Runner) AwaitNamespace(ctx context.Context, name string) error {
	if process := r.Working(); process != nil {
		var cancel context.CancelFunc
		ctx, cancel = process.UntilItDies(ctx)
		defer cancel()
	}
	return r.afterEachWrite(ctx, func(ctx context.Context) (err error) {
		if r.Names.Has(serviceAccount) {
			_, err = r.Clients.CoreV1().ServiceAccounts(name).Get(ctx, "default", metav1.GetOptions{})
		}
		if err == nil && r.Names.Has(workloads.RootCAPublisher) {
			_, err = r.Clients.CoreV1().ConfigMaps(name).Get(ctx, "kube-root-ca.crt", metav1.GetOptions{})
		}
		if err != nil {
			return fmt.Errorf("waiting for the controllers to fill namespace %s: %w", name, err)
		}
		return nil
	})
}

// afterEachWrite repeats check whenever the cluster has been written to, until it passes.
// Polling would take a good part of the cores from the controllers while they start.
func (r *Runner) afterEachWrite(ctx context.Context, check func(context.Context) error) error {
	storage, refusal := r.cluster.Storage()
	if refusal != nil {
		return poll.Until(ctx, check)
	}
	var written <-chan struct{}
	return poll.Repeat(ctx, func(ctx context.Context) error {
		written = storage.Feed.Next()
		return check(ctx)
	}, func() error {
		_, err := poll.PauseOrAny(ctx, 250*time.Millisecond, []<-chan struct{}{written}) // a check can also fail for want of an answer
		return err
	})
}
