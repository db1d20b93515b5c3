package grants

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/inforce"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/control/webhooks"
)

// Apply stores the objects and their namespaces, and returns their keys once they are in force.
func Apply(ctx context.Context, c *running.Cluster, objects []*Object) (keys []store.Key, err error) {
	var bound []string
	for _, o := range objects {
		if namespace := store.Namespaces + store.Key(o.Namespace); o.Namespace != "" && !slices.Contains(keys, namespace) {
			if err := ensureNamespace(ctx, c, o.Namespace); err != nil {
				return nil, fmt.Errorf("namespace %s of %s: %w", o.Namespace, o, err)
			}
			keys = append(keys, namespace)
		}
		if !o.isAccount() {
			metav1.SetMetaDataAnnotation(&o.ObjectMeta, fingerprintKey, o.fingerprint())
		}
		patch, err := json.Marshal(o)
		if err == nil {
			_, err = c.Clients().Dynamic.Resource(o.Resource()).Namespace(o.Namespace).
				Patch(ctx, o.Name, types.ApplyPatchType, patch, metav1.PatchOptions{FieldManager: "steadyenv", Force: ptr.To(true)})
		}
		key := store.KeyOf(o.Resource().GroupResource(), o.Namespace, o.Name)
		if err := orBypass(ctx, c, err, key, o.stored()); err != nil {
			return nil, fmt.Errorf("%s: %w", o, err)
		}
		if keys = append(keys, key); o.RoleRef != nil {
			bound = append(bound, o.RoleRef.Name)
		}
	}
	aggregated, err := Aggregate(ctx, c, bound)
	if err != nil {
		return nil, err
	}
	return append(keys, aggregated...), c.Prover().Await(ctx, inforce.Roles)
}

// AccountConfig returns a config with a new token of a service account.
func AccountConfig(ctx context.Context, c *running.Cluster, account types.NamespacedName) (*rest.Config, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: ptr.To[int64](24 * 3600)}}
	token, err := c.Clients().CoreV1().ServiceAccounts(account.Namespace).CreateToken(ctx, account.Name, request, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	cfg := rest.AnonymousClientConfig(c.Describe().Config)
	cfg.BearerToken = token.Status.Token
	return cfg, nil
}

// stored returns the object with the defaults that the server would give it.
func (o *Object) stored() *Object {
	for i, s := range o.Subjects {
		if s.Kind != serviceAccount {
			o.Subjects[i].APIGroup = rbacv1.GroupName
		}
	}
	if o.RoleRef != nil {
		o.RoleRef.APIGroup = rbacv1.GroupName
	}
	return o
}

func ensureNamespace(ctx context.Context, c *running.Cluster, name string) error {
	api := c.Clients().CoreV1().Namespaces()
	if _, err := api.Get(ctx, name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	namespace := &corev1.Namespace{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelMetadataName: name}},
		Spec:       corev1.NamespaceSpec{Finalizers: []corev1.FinalizerName{corev1.FinalizerKubernetes}},
		Status:     corev1.NamespaceStatus{Phase: corev1.NamespaceActive},
	}
	_, err := api.Create(ctx, namespace, metav1.CreateOptions{})
	return orBypass(ctx, c, client.IgnoreAlreadyExists(err), store.Namespaces+store.Key(name), namespace)
}

// notServedYet matches the API server's error for a webhook whose operator does not run.
var notServedYet = regexp.MustCompile(`failed calling webhook .*(connection refused|actively refused|` + webhooks.Unserved("") + `)`)

// orBypass writes an object straight to etcd if a webhook that nobody serves yet has kept it out. The operator
// needs these objects to start, and a real installation makes them before it configures its webhooks.
func orBypass(ctx context.Context, c *running.Cluster, failure error, key store.Key, obj metav1.Object) error {
	storage, refusal := c.Storage()
	if failure == nil || refusal != nil || !notServedYet.MatchString(failure.Error()) {
		return failure
	}
	obj.SetUID(uuid.NewUUID())
	obj.SetCreationTimestamp(metav1.Now())
	if old, err := storage.Etcd.Get(ctx, key); err == nil && old != nil {
		obj.SetUID(codec.MetaOrEmpty(old.Value).UID) // tokens name it
	}
	value, err := json.Marshal(obj)
	if err == nil {
		_, err = storage.Etcd.Put(ctx, key, value)
	}
	return err
}
