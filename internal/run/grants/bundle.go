package grants

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/internal/api/manifest"
)

// permission is what a ClusterServiceVersion grants to one service account.
type permission struct {
	Account string              `json:"serviceAccountName"`
	Rules   []rbacv1.PolicyRule `json:"rules"`
}

type installMode struct {
	Type      string `json:"type"`
	Supported bool   `json:"supported"`
}

// ofBundle returns the accounts, roles and bindings that OLM makes of a ClusterServiceVersion.
// It is installed for all namespaces if it supports that, and its namespaced permissions then hold in all.
func ofBundle(found manifest.Object) (all []*Object, err error) {
	var csv struct {
		Spec struct {
			Modes   []installMode `json:"installModes"`
			Install struct {
				Spec struct {
					Cluster     []permission `json:"clusterPermissions"`
					Namespaced  []permission `json:"permissions"`
					Deployments []struct {
						Spec appsv1.DeploymentSpec `json:"spec"`
					} `json:"deployments"`
				} `json:"spec"`
			} `json:"install"`
		} `json:"spec"`
	}
	if err := found.Into(&csv); err != nil {
		return nil, found.Invalid(err)
	}
	install := csv.Spec.Install.Spec
	permissions := slices.Concat(install.Cluster, install.Namespaced)
	if len(permissions) == 0 || slices.ContainsFunc(permissions, func(p permission) bool { return p.Account == "" }) {
		return nil, errors.New("the ClusterServiceVersion lacks permissions, or their serviceAccountName")
	}
	account := func(name string, runs bool) *Object {
		return &Object{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: serviceAccount}, ObjectMeta: metav1.ObjectMeta{Name: name}, File: found.File, runsOperator: runs}
	}
	for _, d := range install.Deployments {
		all = append(all, account(cmp.Or(d.Spec.Template.Spec.ServiceAccountName, "default"), true))
	}
	for i, p := range permissions {
		r := &Object{TypeMeta: metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: role}, Rules: p.Rules, File: found.File}
		r.Name = fmt.Sprintf("%s-%d", found.Meta.Name, i+1)
		if i < len(install.Cluster) || slices.Contains(csv.Spec.Modes, installMode{"AllNamespaces", true}) {
			r.Kind = clusterRole
		}
		all = append(all, account(p.Account, len(install.Deployments) == 0), r)
		all = append(all, bindings([]*Object{r}, rbacv1.Subject{Kind: serviceAccount, Name: p.Account})...)
	}
	return all, nil
}
