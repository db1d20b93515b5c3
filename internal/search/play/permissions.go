package play

import (
	"context"
	"fmt"
	"path"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadyenv/steadyenv/internal/api/inforce"
)

// grant gives every account the plan's further permissions until the next Reset.
func (t *trial) grant(ctx context.Context) error {
	if len(t.plan.Granted) == 0 {
		return nil
	}
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "steadyenv:missing-permissions"}}
	for _, permission := range t.plan.Granted {
		whole, part, _ := strings.Cut(permission.Resource, "/")
		resource := schema.ParseGroupResource(whole)
		role.Rules = append(role.Rules, rbacv1.PolicyRule{
			Verbs: []string{permission.Verb}, APIGroups: []string{resource.Group}, Resources: []string{path.Join(resource.Resource, part)},
		})
	}
	binding := &rbacv1.ClusterRoleBinding{
		ObjectMeta: role.ObjectMeta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.GroupKind, Name: "system:authenticated"}},
	}
	api := t.running.Clients().RbacV1()
	_, err := api.ClusterRoles().Create(ctx, role, metav1.CreateOptions{})
	if err == nil {
		_, err = api.ClusterRoleBindings().Create(ctx, binding, metav1.CreateOptions{})
	}
	if err != nil {
		return fmt.Errorf("granting what the operator's role lacks: %w", err)
	}
	return t.running.Prover().Await(ctx, inforce.Roles)
}
