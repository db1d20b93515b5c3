package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/kube"
	"github.com/steadyenv/steadyenv/internal/manifest"
	"github.com/steadyenv/steadyenv/internal/poll"
	"github.com/steadyenv/steadyenv/internal/settle"
	"github.com/steadyenv/steadyenv/internal/site"
)

// RBAC names the permissions that a project ships, and who has them.
type RBAC struct {
	// Paths are files or directories with roles, bindings and service accounts.
	// If they hold no binding, every role in them is bound to the identity.
	Paths []string
	// ServiceAccount is the identity. By default it is the only one in Paths,
	// or a new one if they have none.
	ServiceAccount client.ObjectKey
	// User and Groups are the identity instead of a service account.
	User   string
	Groups []string
}

// Bind applies RBAC manifests, and returns the identity's config once they are
// in force. An operator that runs with it fails on a missing verb. The objects
// stay, since other tests may share them.
func Bind(ctx context.Context, c *cluster.Cluster, r RBAC) (*rest.Config, error) {
	ctx, cancel := poll.ByDefault(ctx, time.Minute)
	defer cancel()
	cfg, err := r.bind(ctx, site.Of(c))
	if err != nil {
		return nil, fmt.Errorf("binding RBAC on cluster %q: %w", c.Name(), err)
	}
	return cfg, nil
}

type objects []*unstructured.Unstructured

func (o objects) of(kinds ...string) objects {
	return slices.DeleteFunc(slices.Clone(o), func(u *unstructured.Unstructured) bool { return !slices.Contains(kinds, u.GetKind()) })
}

func (r RBAC) bind(ctx context.Context, st *site.Site) (*rest.Config, error) {
	shipped, err := r.load()
	if err != nil {
		return nil, err
	}
	subject, err := r.subject(shipped.of("ServiceAccount"))
	if err != nil {
		return nil, err
	}
	home := cmp.Or(subject.Namespace, metav1.NamespaceDefault)
	for _, u := range shipped.of("Role", "RoleBinding", "ServiceAccount") {
		u.SetNamespace(cmp.Or(u.GetNamespace(), home))
	}
	extra, err := complete(shipped, subject)
	if err != nil {
		return nil, err
	}
	for _, u := range append(extra, shipped...) {
		if err := apply(ctx, st.Clients, u); err != nil {
			return nil, fmt.Errorf("%s %s: %w", u.GetKind(), u.GetName(), err)
		}
	}
	if err := settle.RBAC(ctx, st.Clients); err != nil {
		return nil, err
	}
	return r.credentials(ctx, st, subject)
}

func (r RBAC) load() (all objects, err error) {
	for _, path := range r.Paths {
		err := manifest.Walk(path, func(object manifest.Object) error {
			if !strings.HasPrefix(object.APIVersion, rbacv1.GroupName+"/") && object.Kind != "ServiceAccount" {
				return nil
			}
			u := &unstructured.Unstructured{}
			all = append(all, u)
			return object.Into(&u.Object)
		})
		if err != nil {
			return nil, err
		}
	}
	if len(all.of("Role", "ClusterRole", "RoleBinding", "ClusterRoleBinding")) == 0 {
		return nil, fmt.Errorf("no role or binding in %q", r.Paths)
	}
	return all, nil
}

func (r RBAC) subject(accounts objects) (rbacv1.Subject, error) {
	key := r.ServiceAccount
	switch {
	case r.User != "" && key.Name != "":
		return rbacv1.Subject{}, errors.New("give a User or a ServiceAccount, not both")
	case r.User != "":
		return rbacv1.Subject{Kind: rbacv1.UserKind, APIGroup: rbacv1.GroupName, Name: r.User}, nil
	case key.Name != "":
	case len(accounts) > 1:
		return rbacv1.Subject{}, errors.New("the manifests have several service accounts; say which in ServiceAccount")
	case len(accounts) == 1:
		key = client.ObjectKeyFromObject(accounts[0])
	default:
		key.Name = kube.UniqueName("operator")
	}
	return rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: cmp.Or(key.Namespace, metav1.NamespaceDefault), Name: key.Name}, nil
}

// complete returns what the manifests lack: the account, and bindings if they have none.
func complete(shipped objects, subject rbacv1.Subject) (extra objects, err error) {
	add := func(obj runtime.Object, apiVersion, kind string) {
		fields, failed := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
		u := &unstructured.Unstructured{Object: fields}
		u.SetAPIVersion(apiVersion)
		u.SetKind(kind)
		extra, err = append(extra, u), errors.Join(err, failed)
	}
	if subject.Kind == rbacv1.ServiceAccountKind {
		add(&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: subject.Namespace, Name: subject.Name}}, "v1", subject.Kind)
	}
	if len(shipped.of("RoleBinding", "ClusterRoleBinding")) > 0 {
		return extra, err
	}
	for _, role := range shipped.of("Role", "ClusterRole") {
		name := strings.Join([]string{"steadyenv", role.GetName(), subject.Namespace, kube.Slug(subject.Name, 100)}, ":")
		add(&rbacv1.RoleBinding{
			ObjectMeta: metav1.ObjectMeta{Namespace: role.GetNamespace(), Name: name},
			Subjects:   []rbacv1.Subject{subject},
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: role.GetKind(), Name: role.GetName()},
		}, rbacv1.SchemeGroupVersion.String(), role.GetKind()+"Binding")
	}
	return extra, err
}

func apply(ctx context.Context, c *kube.Clients, u *unstructured.Unstructured) error {
	if strings.HasPrefix(u.GetKind(), "Cluster") {
		u.SetNamespace("")
	}
	for _, stored := range []string{"resourceVersion", "uid", "managedFields", "creationTimestamp"} {
		unstructured.RemoveNestedField(u.Object, "metadata", stored)
	}
	if name := u.GetNamespace(); name != "" {
		_, err := c.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
	gvr := u.GroupVersionKind().GroupVersion().WithResource(strings.ToLower(u.GetKind()) + "s")
	_, err := c.Dynamic.Resource(gvr).Namespace(u.GetNamespace()).Apply(ctx, u.GetName(), u, metav1.ApplyOptions{FieldManager: "steadyenv", Force: true})
	return err
}

func (r RBAC) credentials(ctx context.Context, st *site.Site, subject rbacv1.Subject) (*rest.Config, error) {
	cfg := rest.AnonymousClientConfig(st.Config)
	switch {
	case subject.Kind == rbacv1.ServiceAccountKind:
		request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: ptr.To[int64](24 * 3600)}}
		token, err := st.Clients.CoreV1().ServiceAccounts(subject.Namespace).CreateToken(ctx, subject.Name, request, metav1.CreateOptions{})
		if err != nil {
			return nil, err
		}
		cfg.BearerToken = token.Status.Token
	case st.Attached:
		cfg = rest.CopyConfig(st.Config)
		cfg.Impersonate = rest.ImpersonationConfig{UserName: r.User, Groups: r.Groups}
	default:
		st.Users.Lock()
		defer st.Users.Unlock()
		user, err := st.Env.AddUser(envtest.User{Name: r.User, Groups: r.Groups}, cfg)
		if err != nil {
			return nil, err
		}
		cfg = user.Config()
	}
	return cfg, nil
}
