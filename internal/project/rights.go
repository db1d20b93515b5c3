package project

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/auth/rbac/validation"

	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/run/grants"
)

// rights is what an install lets a service account do, in any namespace.
type rights []rbacv1.PolicyRule

var everything = []string{rbacv1.ResourceAll}

// rightsOf returns the rules of the roles that are bound to a pod's account.
func (in *install) rightsOf(pod *corev1.Pod) (granted rights) {
	var roles []rbacv1.ClusterRole
	for _, role := range all[rbacv1.ClusterRole](in, "ClusterRole", "Role") {
		roles = append(roles, *role)
	}
	for _, binding := range all[rbacv1.RoleBinding](in, "ClusterRoleBinding", "RoleBinding") {
		if !slices.ContainsFunc(binding.Subjects, func(s rbacv1.Subject) bool {
			return s.Kind == rbacv1.ServiceAccountKind && s.Name == pod.Spec.ServiceAccountName && s.Namespace == pod.Namespace
		}) {
			continue
		}
		if binding.RoleRef.Name == "cluster-admin" {
			granted = append(granted, rbacv1.PolicyRule{APIGroups: everything, Resources: everything, Verbs: everything})
		}
		for _, role := range roles {
			if role.Kind == binding.RoleRef.Kind && role.Name == binding.RoleRef.Name {
				granted = append(granted, grants.RulesOf(role, roles)...)
			}
		}
	}
	return granted
}

// allow reports whether one of the verbs is granted on a resource.
func (r rights) allow(resource schema.GroupResource, verbs ...string) bool {
	return slices.ContainsFunc(verbs, func(verb string) bool {
		covered, _ := validation.Covers(r, rights{{APIGroups: []string{resource.Group}, Resources: []string{resource.Resource}, Verbs: []string{verb}}})
		return covered
	})
}

// custom returns the resources beyond Kubernetes' own on which one of the verbs is granted. A wildcard stands for itself.
func (r rights) custom(verbs ...string) sets.Set[schema.GroupResource] {
	found := sets.New[schema.GroupResource]()
	for _, rule := range r {
		for _, group := range rule.APIGroups {
			for _, resource := range rule.Resources {
				whole, _, _ := strings.Cut(resource, "/")
				if isCustom(group) && r.allow(schema.GroupResource{Group: group, Resource: resource}, verbs...) {
					found.Insert(schema.GroupResource{Group: group, Resource: whole})
				}
			}
		}
	}
	return found
}

// isCustom reports whether a CRD can have a group, which may be a wildcard.
func isCustom(group string) bool { return strings.ContainsAny(group, ".*") && !store.IsBuiltIn(group) }

// customWrites counts the custom resources that may be changed, which tells a controller from its helpers.
func (r rights) customWrites() int { return len(r.custom("update", "patch")) }
