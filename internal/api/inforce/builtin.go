package inforce

import (
	"context"
	"errors"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/internal/base/catch"
)

// rbac waits for roles, cluster roles and both kinds of binding.
func (p Prover) rbac(ctx context.Context) error {
	api := p.RbacV1()
	grant := func(kind string) (metav1.ObjectMeta, []rbacv1.PolicyRule, []rbacv1.Subject, rbacv1.RoleRef) {
		name := NewName()
		return metav1.ObjectMeta{Name: name},
			[]rbacv1.PolicyRule{{APIGroups: []string{"steadyenv.io"}, Resources: []string{"probes"}, Verbs: []string{"get"}}},
			[]rbacv1.Subject{{Kind: rbacv1.UserKind, Name: name}},
			rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: name}
	}
	return catch.Parallel(ctx, func(ctx context.Context) error {
		meta, rules, subjects, ref := grant("Role")
		return With(ctx, api.Roles(Namespace), &rbacv1.Role{ObjectMeta: meta, Rules: rules}, func(*rbacv1.Role) error {
			return With(ctx, api.RoleBindings(Namespace), &rbacv1.RoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: ref},
				func(*rbacv1.RoleBinding) error { return p.awaitAllowed(ctx, meta.Name) })
		})
	}, func(ctx context.Context) error {
		meta, rules, subjects, ref := grant("ClusterRole")
		return With(ctx, api.ClusterRoles(), &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules}, func(*rbacv1.ClusterRole) error {
			return With(ctx, api.ClusterRoleBindings(), &rbacv1.ClusterRoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: ref},
				func(*rbacv1.ClusterRoleBinding) error { return p.awaitAllowed(ctx, meta.Name) })
		})
	})
}

func (p Prover) awaitAllowed(ctx context.Context, user string) error {
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User:               user,
		ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: Namespace, Group: "steadyenv.io", Resource: "probes", Verb: "get"},
	}}
	return p.until(ctx, "RBAC", func(ctx context.Context) error {
		answer, err := p.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
		if err == nil && !answer.Status.Allowed {
			return errors.New("the probe is not allowed yet")
		}
		return err
	}, func(err error) bool { return err == nil })
}

// quotas waits for resource quotas and their status.
func (p Prover) quotas(ctx context.Context) error {
	name := NewName()
	try := func(ctx context.Context) error {
		_, err := p.CoreV1().PodTemplates(Namespace).Create(ctx, &corev1.PodTemplate{
			ObjectMeta: metav1.ObjectMeta{Name: Prefix + "template"}, Template: corev1.PodTemplateSpec{Spec: podSpec()},
		}, dryRun)
		return err
	}
	// If its informer has no quota, admission may ask the server and cache the answer. This first try
	// makes it cache that there is none, so that it can learn of the sentinel only from the informer.
	_ = try(ctx)
	none := corev1.ResourceList{"count/podtemplates": resource.MustParse("0")}
	api := p.CoreV1().ResourceQuotas(Namespace)
	sentinel := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.ResourceQuotaSpec{Hard: none}}
	return With(ctx, api, sentinel, func(stored *corev1.ResourceQuota) error {
		stored.ResourceVersion, stored.Status = "", corev1.ResourceQuotaStatus{Hard: none, Used: none}
		if _, err := api.UpdateStatus(ctx, stored, metav1.UpdateOptions{}); err != nil {
			return err
		}
		return p.until(ctx, "the resource quotas", try, naming(name))
	})
}

// limitRanges waits for limit ranges.
func (p Prover) limitRanges(ctx context.Context) error {
	storage := func(size string) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)}
	}
	try := func(ctx context.Context) error {
		_, err := p.CoreV1().PersistentVolumeClaims(Namespace).Create(ctx, &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Name: Prefix + "claim"},
			Spec: corev1.PersistentVolumeClaimSpec{
				AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				Resources:   corev1.VolumeResourceRequirements{Requests: storage("2")},
			},
		}, dryRun)
		return err
	}
	_ = try(ctx) // this makes admission cache that there is none, as for quotas
	sentinel := &corev1.LimitRange{
		ObjectMeta: metav1.ObjectMeta{Name: NewName()},
		Spec:       corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{{Type: corev1.LimitTypePersistentVolumeClaim, Max: storage("1")}}},
	}
	return With(ctx, p.CoreV1().LimitRanges(Namespace), sentinel, func(*corev1.LimitRange) error {
		return p.until(ctx, "the limit ranges", try, naming("maximum storage"))
	})
}

// priorityClasses waits for priority classes.
func (p Prover) priorityClasses(ctx context.Context) error {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: Prefix + "pod"}, Spec: podSpec()}
	pod.Spec.PriorityClassName = NewName()
	sentinel := &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: pod.Spec.PriorityClassName}}
	return With(ctx, p.SchedulingV1().PriorityClasses(), sentinel, func(*schedulingv1.PriorityClass) error {
		return p.until(ctx, "the priority classes", func(ctx context.Context) error {
			_, err := p.CoreV1().Pods(Namespace).Create(ctx, pod, dryRun)
			return err
		}, func(err error) bool { return !mentions(err, "no PriorityClass") })
	})
}

func podSpec() corev1.PodSpec {
	return corev1.PodSpec{Containers: []corev1.Container{{Name: "probe", Image: "none"}}}
}
