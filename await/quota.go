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
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/kube"
	"github.com/steadyenv/steadyenv/internal/logs"
	"github.com/steadyenv/steadyenv/internal/poll"
	"github.com/steadyenv/steadyenv/internal/settle"
)

// Quota returns when every limit of a ResourceQuota is counted, its usage
// equals used in the resources that used names, and admission enforces that.
// It waits for a minute unless ctx has a deadline.
//
// A quota whose status is empty limits nothing, and admission sees the status a
// moment after clients do. To prove that it has, Quota briefly stores a quota of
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
		if err = settle.Quotas(ctx, c); apierrors.IsForbidden(err) {
			logs.Warn(ctx, "quota %s is counted, but this user cannot prove that admission has seen it: %v", key, err)
			return nil
		}
		return err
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

// run gives a wait its clients and its default deadline, and names it in errors.
func run(ctx context.Context, cfg *rest.Config, what string, limit time.Duration, wait func(context.Context, *kube.Clients) error) error {
	if cfg == nil {
		return errors.New("the REST config is nil")
	}
	c, err := kube.NewClients(cfg)
	if err != nil {
		return err
	}
	defer c.Close()
	ctx, cancel := poll.ByDefault(ctx, limit)
	defer cancel()
	if err := wait(ctx, c); err != nil {
		return fmt.Errorf("waiting for %s: %w", what, err)
	}
	return nil
}
