package grants

import (
	"context"
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/store"
)

// RulesOf returns a role's rules, or for an aggregated one those of the roles that it selects.
func RulesOf(role rbacv1.ClusterRole, among []rbacv1.ClusterRole) (rules []rbacv1.PolicyRule) {
	if role.AggregationRule == nil {
		return role.Rules
	}
	// Two roles may select each other.
	among = slices.DeleteFunc(slices.Clone(among), func(other rbacv1.ClusterRole) bool { return other.Name == role.Name })
	for _, part := range among {
		if slices.ContainsFunc(role.AggregationRule.ClusterRoleSelectors, func(s metav1.LabelSelector) bool {
			selector, err := metav1.LabelSelectorAsSelector(&s)
			return err == nil && selector.Matches(labels.Set(part.Labels))
		}) {
			rules = append(rules, RulesOf(part, among)...)
		}
	}
	return rules
}

// Aggregate fills in those of the named ClusterRoles that are aggregated, such as admin and view, and returns their keys.
// That is the work of a controller which the cluster may not run.
func Aggregate(ctx context.Context, c *running.Cluster, names []string) (keys []store.Key, err error) {
	api := c.Clients().RbacV1().ClusterRoles()
	all, err := api.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, role := range all.Items {
		if role.AggregationRule == nil || !slices.Contains(names, role.Name) {
			continue
		}
		role.Rules, role.ResourceVersion = RulesOf(role, all.Items), ""
		role.SetGroupVersionKind(rbacv1.SchemeGroupVersion.WithKind(clusterRole))
		_, err := api.Update(ctx, &role, metav1.UpdateOptions{})
		key := store.KeyOf(rbacv1.Resource("clusterroles"), "", role.Name)
		if err := orBypass(ctx, c, err, key, &role); err != nil {
			return nil, fmt.Errorf("aggregating the ClusterRole %s: %w", role.Name, err)
		}
		keys = append(keys, key)
	}
	return keys, nil
}
