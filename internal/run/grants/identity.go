package grants

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/kube"
)

// Identity is who gets the permissions: a user with groups, or a service account.
type Identity struct {
	User    string
	Groups  []string
	Account types.NamespacedName
}

func (id Identity) subject() rbacv1.Subject {
	if id.User != "" {
		return rbacv1.Subject{Kind: rbacv1.UserKind, APIGroup: rbacv1.GroupName, Name: id.User}
	}
	return rbacv1.Subject{Kind: serviceAccount, Namespace: id.Account.Namespace, Name: id.Account.Name}
}

// is reports whether a binding's subject covers the identity.
func (id Identity) is(s rbacv1.Subject) bool {
	user, groups := id.User, id.Groups
	if user == "" {
		user = "system:serviceaccount:" + id.Account.Namespace + ":" + id.Account.Name
		groups = []string{"system:serviceaccounts", "system:serviceaccounts:" + id.Account.Namespace}
	}
	switch s.Kind {
	case rbacv1.GroupKind:
		return s.Name == "system:authenticated" || slices.Contains(groups, s.Name)
	case serviceAccount:
		return user == "system:serviceaccount:"+s.Namespace+":"+s.Name
	}
	return s.Name == user
}

// Resolve completes an identity from the manifests. It returns it with all the
// objects that are to be applied: the manifests', and those that they lack.
func Resolve(shipped []*Object, id Identity) (Identity, []*Object, error) {
	if id.User != "" && id.Account.Name != "" {
		return id, nil, errors.New("give a User or a ServiceAccount, not both")
	}
	var err error
	if id.User == "" && id.Account.Name == "" {
		if id.Account, err = defaultAccount(shipped); err != nil {
			return id, nil, err
		}
	}
	home := cmp.Or(id.Account.Namespace, metav1.NamespaceDefault)
	var all []*Object
	if id.User == "" {
		id.Account.Namespace = home
		all = append(all, &Object{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: serviceAccount}, ObjectMeta: metav1.ObjectMeta{Namespace: home, Name: id.Account.Name}})
	}
	var subjects []rbacv1.Subject
	for _, o := range shipped {
		if !strings.HasPrefix(o.Kind, "Cluster") {
			o.Namespace = cmp.Or(o.Namespace, home)
		}
		for i, s := range o.Subjects {
			if s.Kind == serviceAccount && s.Namespace == "" {
				o.Subjects[i].Namespace = cmp.Or(o.Namespace, home)
			}
		}
		subjects = append(subjects, o.Subjects...)
	}
	joinRoles(shipped)
	if err := checkDuplicates(shipped); err != nil {
		return id, nil, err
	}
	all = append(all, shipped...)
	if len(only(shipped, (*Object).isBinding)) == 0 {
		return id, append(all, bindings(only(shipped, (*Object).isRole), id.subject())...), nil
	}
	if !slices.ContainsFunc(subjects, id.is) {
		return id, nil, fmt.Errorf("no binding in the manifests names %s, so it would have no permissions; they name %s; say which in ServiceAccount, User or Groups",
			describe(id.subject()), describe(subjects...))
	}
	return id, all, nil
}

// joinRoles moves a RoleBinding to the namespace of its Role, if that is shipped in just one. A binding cannot reach a
// Role in another namespace, and kubebuilder's namespaced scaffold leaves it to an overlay to put the two together.
func joinRoles(shipped []*Object) {
	for _, binding := range only(shipped, func(o *Object) bool { return o.Kind == roleBinding && o.RoleRef.Kind == role }) {
		if roles := only(shipped, func(o *Object) bool { return o.Kind == role && o.Name == binding.RoleRef.Name }); len(roles) == 1 {
			binding.Namespace = roles[0].Namespace
		}
	}
}

// defaultAccount is the manifests' only service account, or the operator's in an OLM bundle. Its namespace is the
// one that the bindings give it, if it has none. Without one, it is the only
// account that the bindings name, or a new one if there are no bindings.
func defaultAccount(shipped []*Object) (account types.NamespacedName, err error) {
	defined, bound := sets.New[types.NamespacedName](), sets.New[types.NamespacedName]()
	bundled := slices.ContainsFunc(shipped, func(o *Object) bool { return o.runsOperator })
	for _, o := range shipped {
		if o.isAccount() && o.runsOperator == bundled {
			defined.Insert(types.NamespacedName{Namespace: o.Namespace, Name: o.Name})
		}
		for _, s := range o.Subjects {
			if s.Kind == serviceAccount {
				bound.Insert(types.NamespacedName{Namespace: cmp.Or(s.Namespace, o.Namespace), Name: s.Name})
			}
		}
	}
	if len(defined) > 1 || len(defined) == 0 && len(bound) > 1 {
		return account, errors.New("the manifests have several service accounts; say which in ServiceAccount")
	}
	account, _ = defined.PopAny()
	candidates := slices.DeleteFunc(bound.UnsortedList(), func(b types.NamespacedName) bool { return account.Name != "" && b.Name != account.Name })
	switch {
	case account.Namespace == "" && len(candidates) == 1:
		account = candidates[0]
	case account.Name == "":
		account.Name = kube.UniqueName("operator")
	}
	return account, nil
}

func bindings(roles []*Object, subject rbacv1.Subject) (all []*Object) {
	for _, r := range roles {
		name := strings.Join([]string{"steadyenv", r.Name, subject.Namespace, kube.Slug(subject.Name, 100)}, ":")
		all = append(all, &Object{
			TypeMeta:   metav1.TypeMeta{APIVersion: r.APIVersion, Kind: r.Kind + "Binding"},
			ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: name},
			Subjects:   []rbacv1.Subject{subject},
			RoleRef:    &rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: r.Kind, Name: r.Name},
			File:       r.File,
		})
	}
	return all
}

func describe(subjects ...rbacv1.Subject) string {
	names := sets.New[string]()
	for _, s := range subjects {
		names.Insert(s.Kind + " " + path.Join(s.Namespace, s.Name))
	}
	return cmp.Or(kube.Enumerate(sets.List(names)), "nobody")
}
