// Package grants turns a project's RBAC manifests into objects that can be
// applied beside other projects', and finds the identity that they are for.
package grants

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadyenv/steadyenv/internal/api/manifest"
)

// The kinds that are loaded.
const (
	role               = "Role"
	clusterRole        = "ClusterRole"
	roleBinding        = "RoleBinding"
	clusterRoleBinding = "ClusterRoleBinding"
	serviceAccount     = rbacv1.ServiceAccountKind
)

// Object has the fields of all those kinds.
type Object struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Rules           []rbacv1.PolicyRule     `json:"rules,omitempty"`
	AggregationRule *rbacv1.AggregationRule `json:"aggregationRule,omitempty"`
	Subjects        []rbacv1.Subject        `json:"subjects,omitempty"`
	RoleRef         *rbacv1.RoleRef         `json:"roleRef,omitempty"`

	AutomountServiceAccountToken *bool                         `json:"automountServiceAccountToken,omitempty"`
	ImagePullSecrets             []corev1.LocalObjectReference `json:"imagePullSecrets,omitempty"`
	Secrets                      []corev1.ObjectReference      `json:"secrets,omitempty"`

	// File is where it was read. It is empty for one that we have added.
	File string `json:"-"`
	// runsOperator marks the account that an OLM bundle has for the operator itself.
	runsOperator bool
}

func (o *Object) isRole() bool    { return o.Kind == role || o.Kind == clusterRole }
func (o *Object) isBinding() bool { return o.Kind == roleBinding || o.Kind == clusterRoleBinding }
func (o *Object) isAccount() bool { return o.Kind == serviceAccount }

// Resource returns the object's resource.
func (o *Object) Resource() schema.GroupVersionResource {
	return o.GroupVersionKind().GroupVersion().WithResource(strings.ToLower(o.Kind) + "s")
}

func (o *Object) String() string {
	return strings.TrimSuffix(fmt.Sprintf("%s %s in %s", o.Kind, o.Name, o.File), " in ")
}

func only(objects []*Object, keep func(*Object) bool) []*Object {
	return slices.DeleteFunc(slices.Clone(objects), func(o *Object) bool { return !keep(o) })
}

var kinds = []manifest.Kind{
	{GroupVersionKind: corev1.SchemeGroupVersion.WithKind(serviceAccount), Fragment: manifest.Whole},
	{GroupVersionKind: rbacv1.SchemeGroupVersion.WithKind(role), Fragment: lacking("rules")},
	{GroupVersionKind: rbacv1.SchemeGroupVersion.WithKind(clusterRole), Fragment: lacking("rules", "aggregationRule")},
	{GroupVersionKind: rbacv1.SchemeGroupVersion.WithKind(roleBinding), Fragment: lacking("roleRef")},
	{GroupVersionKind: rbacv1.SchemeGroupVersion.WithKind(clusterRoleBinding), Fragment: lacking("roleRef")},
	manifest.CSV,
}

// lacking takes an object with none of the fields for a patch.
func lacking(fields ...string) func(manifest.Object) string {
	return func(o manifest.Object) string {
		var present map[string]json.RawMessage
		if o.Into(&present) != nil || slices.ContainsFunc(fields, func(field string) bool { return present[field] != nil }) {
			return ""
		}
		return manifest.Patch
	}
}

// Load reads the roles, bindings and service accounts in files and directories.
func Load(ctx context.Context, paths []string) (all []*Object, err error) {
	for _, path := range paths {
		err := manifest.Load(ctx, path, kinds, func(found manifest.Object) error {
			if found.Unlisted {
				return nil // the project does not ship it
			}
			if found.Kind == manifest.CSV.Kind {
				objects, err := ofBundle(found)
				all = append(all, objects...)
				return err
			}
			o := &Object{File: found.File}
			if err := found.Into(o); err != nil {
				return found.Invalid(err)
			}
			o.APIVersion, o.Kind, o.ObjectMeta = found.APIVersion, found.Kind, found.Meta
			if strings.HasPrefix(o.Kind, "Cluster") {
				o.Namespace = ""
			}
			if manifest.HasTemplate(found.JSON) {
				return manifest.ErrTemplate
			}
			if o.isBinding() && (o.RoleRef == nil || o.RoleRef.Name == "") {
				return fmt.Errorf("%s %s lacks roleRef.name", o.Kind, o.Name)
			}
			all = append(all, o)
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("RBAC path %s: %w", path, err)
		}
	}
	if len(only(all, (*Object).isAccount)) == len(all) {
		return nil, fmt.Errorf("no role or binding in %q (subdirectories are not read)", paths)
	}
	return all, nil
}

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
