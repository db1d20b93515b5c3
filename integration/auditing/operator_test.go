package auditing

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/operator"
)

// trait is a bug or a habit of the operator, which is correct without any.
type trait string

const (
	panicsAlways        trait = "panics on the sample"
	rewritesForEver     trait = "rewrites a child for ever"
	assumesExpose       trait = "takes an optional field for granted"
	lengthensNames      trait = "makes a name that is too long"
	usesMapOrder        trait = "has variables in a map's order"
	reissuesPassword    trait = "reissues a Secret at each start"
	stampsCondition     trait = "stamps a condition"
	mergesSettings      trait = "never removes a key"
	keepsService        trait = "leaves a child when its switch is turned off"
	keepsLicence        trait = "leaves a Secret with a fixed value when its switch is turned off"
	neverUpdates        trait = "never updates a child"
	ignoresChildren     trait = "does not watch a child"
	ignoresLogin        trait = "does not watch a Secret that it reads"
	parsesOldValue      trait = "parses a child's old value"
	needsLoginToLeave   trait = "needs a deleted Secret to finalize"
	leaksRole           trait = "leaks a cluster-scoped child"
	remembersNames      trait = "remembers a deleted object by its name"
	sharesRole          trait = "names a cluster-scoped child without the namespace"
	staysFailed         trait = "never leaves a failed phase"
	staysShut           trait = "takes its own condition for the spec"
	observesOnce        trait = "sets observedGeneration once"
	takesOneForAll      trait = "takes one child as a sign of the others"
	labelsPodsByRelease trait = "has another pod label"

	beatsAndPolls   trait = "polls, and records when it did"
	recordsChanges  trait = "records when a child has changed, and from what"
	refusesToShrink trait = "refuses to shrink, with an event"
	waitsForPods    trait = "changes nothing while pods are not ready"
	hasDefaulter    trait = "has a webhook that fills in the optional field"
	hasValidator    trait = "has a webhook that may refuse a change"
	keepsToken      trait = "leaves a generated Secret when its switch is turned off"
	leavesPod       trait = "leaves a running pod as it is"
	steersRollouts  trait = "keeps revisions, and rolls out one pod after another"
	waitsForTill    trait = "changes nothing until the application answers, and says that it is not ready"
	tellsReadiness  trait = "is ready when its Deployment is"
	callsOutside    trait = "needs an outside service"
)

const finalizer = "market.example.com/role"

// keeper makes a ConfigMap, a Secret, a Deployment, a Service and a ClusterRole for each stall.
type keeper struct {
	client.Client
	reader client.Reader
	events events.EventRecorder
	has    func(trait) bool
	seen   sets.Set[string]
}

func keeperWith(traits ...trait) operator.Config {
	return operator.Config{Setup: func(_ context.Context, mgr ctrl.Manager) error {
		k := &keeper{mgr.GetClient(), mgr.GetAPIReader(), mgr.GetEventRecorder("keeper"), sets.New(traits...).Has, sets.New[string]()}
		everyStall := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) (requests []ctrl.Request) {
			var stalls StallList
			_ = k.List(ctx, &stalls)
			for _, s := range stalls.Items {
				requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&s)})
			}
			return requests
		})
		b := ctrl.NewControllerManagedBy(mgr).For(&Stall{}).Owns(&appsv1.Deployment{}).Owns(&corev1.Service{}).Owns(&corev1.Secret{}).Watches(&rbacv1.ClusterRole{}, everyStall)
		if !k.has(ignoresChildren) {
			b = b.Owns(&corev1.ConfigMap{})
		}
		if !k.has(ignoresLogin) {
			b = b.Watches(&corev1.Secret{}, everyStall)
		}
		var err error
		if k.has(hasDefaulter) {
			err = ctrl.NewWebhookManagedBy(mgr, &Stall{}).WithDefaulter(k).Complete()
		}
		if k.has(hasValidator) {
			mgr.GetWebhookServer().Register("/validate-market-example-com-v1-stall", http.NotFoundHandler())
		}
		return errors.Join(err, b.Complete(reconcile.AsReconciler(k.Client, k)))
	}}
}

func (k *keeper) Default(_ context.Context, s *Stall) error {
	if s.Spec.Expose == nil {
		s.Spec.Expose = &Expose{}
	}
	return nil
}

func (k *keeper) Reconcile(ctx context.Context, s *Stall) (result ctrl.Result, err error) {
	if k.has(panicsAlways) {
		panic("no stall will do")
	}
	if k.has(callsOutside) {
		return result, errors.New("dial tcp: lookup ledger: no such host")
	}
	if k.has(beatsAndPolls) {
		result.RequeueAfter = time.Hour
	}
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace + ":" + s.Name}}
	if k.has(sharesRole) {
		role.Name = s.Name
	}
	login := &corev1.Secret{}
	err = k.Get(ctx, client.ObjectKey{Namespace: s.Namespace, Name: s.Spec.Login}, login)
	if s.DeletionTimestamp != nil && (err == nil || !k.has(needsLoginToLeave)) {
		return result, k.finalize(ctx, s, role)
	}
	if err != nil {
		return result, err
	}
	if controllerutil.AddFinalizer(s, finalizer) {
		return result, k.Update(ctx, s)
	}
	if k.has(staysFailed) && (s.Spec.Size == 9 || s.Status.Phase == "Failed") {
		return result, k.report(ctx, s, "Failed")
	}
	if k.has(staysShut) && meta.IsStatusConditionTrue(s.Status.Conditions, "Shut") {
		s.Spec.Expose = nil
	}
	if k.has(takesOneForAll) && k.reader.Get(ctx, client.ObjectKeyFromObject(role), role) == nil && s.Status.Phase == "" {
		return result, nil
	}
	if _, err := ctrl.CreateOrUpdate(ctx, k.Client, role, func() error { return nil }); err != nil {
		return result, err
	}
	if err := errors.Join(k.settings(ctx, s, login), k.password(ctx, s), k.deployment(ctx, s), k.service(ctx, s), k.token(ctx, s), k.pod(ctx, s), k.rollout(ctx, s)); err != nil {
		return result, err
	}
	return result, k.report(ctx, s, "Open")
}

func (k *keeper) finalize(ctx context.Context, s *Stall, role client.Object) error {
	if !k.has(leaksRole) {
		if err := client.IgnoreNotFound(k.Delete(ctx, role)); err != nil {
			return err
		}
	}
	controllerutil.RemoveFinalizer(s, finalizer)
	return client.IgnoreNotFound(k.Update(ctx, s))
}

func (k *keeper) ensure(ctx context.Context, s *Stall, child client.Object, edit func() error) error {
	child.SetNamespace(s.Namespace)
	if child.GetName() == "" {
		child.SetName(s.Name)
	}
	_, err := ctrl.CreateOrUpdate(ctx, k.Client, child, func() error { return errors.Join(edit(), ctrl.SetControllerReference(s, child, k.Scheme())) })
	return err
}

func (k *keeper) settings(ctx context.Context, s *Stall, login *corev1.Secret) error {
	if id := s.Namespace + "/" + s.Name; k.has(remembersNames) {
		if k.seen.Has(id) && !k.seen.Has(string(s.UID)) {
			return nil
		}
		k.seen.Insert(id, string(s.UID))
	}
	cm := &corev1.ConfigMap{}
	return k.ensure(ctx, s, cm, func() error {
		if _, err := strconv.Atoi(cm.Data["size"]); cm.UID != "" && k.has(parsesOldValue) && err != nil {
			return err
		}
		if cm.UID != "" && k.has(neverUpdates) {
			return nil
		}
		data := map[string]string{}
		if k.has(mergesSettings) {
			maps.Copy(data, cm.Data)
		}
		maps.Copy(data, s.Spec.Settings)
		data["size"], data["user"] = fmt.Sprint(s.Spec.Size), string(login.Data["user"])
		if k.has(rewritesForEver) {
			data["nonce"] = rand.Text()
		}
		if k.has(recordsChanges) && cm.UID != "" && !maps.Equal(data, cm.Data) {
			cm.Annotations = map[string]string{"changed-at": time.Now().Format(time.RFC3339), "size-before": cm.Data["size"]}
		}
		cm.Data = data
		return nil
	})
}

func (k *keeper) password(ctx context.Context, s *Stall) error {
	secret := &corev1.Secret{}
	return k.ensure(ctx, s, secret, func() error {
		if secret.UID == "" || k.has(reissuesPassword) && !k.seen.Has("issued") {
			secret.Data = map[string][]byte{"password": []byte(rand.Text())}
			k.seen.Insert("issued")
		}
		return nil
	})
}

func (k *keeper) token(ctx context.Context, s *Stall) error {
	if !k.has(keepsToken) && !k.has(keepsLicence) || s.Spec.Expose == nil || !s.Spec.Expose.Enabled {
		return nil
	}
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: s.Name + "-token"}}
	return k.ensure(ctx, s, secret, func() error {
		if k.has(keepsLicence) {
			secret.Data = map[string][]byte{"token": []byte("the same for all")}
		} else if secret.UID == "" {
			secret.Data = map[string][]byte{"token": []byte(rand.Text())}
		}
		return nil
	})
}

func (k *keeper) pod(ctx context.Context, s *Stall) error {
	if !k.has(leavesPod) {
		return nil
	}
	pod := &corev1.Pod{}
	return k.ensure(ctx, s, pod, func() error {
		if pod.UID == "" {
			pod.Spec.Containers = []corev1.Container{{Name: "sign", Image: "example.com/sign:1", Args: slices.Sorted(maps.Keys(s.Spec.Settings))}}
		}
		return nil
	})
}

// rollout leaves the partition where it is until a pod has the new template, which never happens without nodes.
func (k *keeper) rollout(ctx context.Context, s *Stall) error {
	if !k.has(steersRollouts) {
		return nil
	}
	revision := &appsv1.ControllerRevision{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(s.Name, "-", s.Generation)}, Data: runtime.RawExtension{Raw: []byte("{}")}}
	set, labels, image := &appsv1.StatefulSet{}, map[string]string{"porter": s.Name}, fmt.Sprint("example.com/porter:", s.Spec.Size)
	return errors.Join(k.ensure(ctx, s, revision, func() error { return nil }), k.ensure(ctx, s, set, func() error {
		if set.UID == "" {
			set.Spec.Selector, set.Spec.Template.Labels = &metav1.LabelSelector{MatchLabels: labels}, labels
			set.Spec.Template.Spec.Containers = []corev1.Container{{Name: "porter", Image: image}}
		} else if porter := &set.Spec.Template.Spec.Containers[0]; porter.Image != image {
			porter.Image, set.Spec.UpdateStrategy.RollingUpdate.Partition = image, ptr.To[int32](1)
		}
		return nil
	}))
}

func (k *keeper) deployment(ctx context.Context, s *Stall) error {
	d := &appsv1.Deployment{}
	return k.ensure(ctx, s, d, func() error {
		if k.has(waitsForTill) && d.UID != "" {
			return nil
		}
		if k.has(waitsForPods) && d.UID != "" && (d.Status.ObservedGeneration < d.Generation || d.Status.ReadyReplicas != *d.Spec.Replicas || d.Status.Replicas != *d.Spec.Replicas) {
			return nil
		}
		if labels := map[string]string{"stall": s.Name}; d.UID == "" {
			d.Spec.Selector, d.Spec.Template.Spec.Containers = &metav1.LabelSelector{MatchLabels: labels}, []corev1.Container{{Name: "till"}}
		}
		d.Spec.Template.Labels = map[string]string{"stall": s.Name}
		if k.has(labelsPodsByRelease) {
			d.Spec.Template.Labels["release"] = "old"
		}
		if k.has(refusesToShrink) && d.UID != "" && s.Spec.Size < *d.Spec.Replicas {
			k.events.Eventf(s, nil, corev1.EventTypeWarning, "Shrinking", "Scale", "a stall only grows")
		} else {
			d.Spec.Replicas = &s.Spec.Size
		}
		keys := slices.Collect(maps.Keys(s.Spec.Settings))
		if !k.has(usesMapOrder) {
			slices.Sort(keys)
		} else if len(keys) > 2 {
			// With many keys the order hardly ever repeats, and here it never does.
			slices.Sort(keys)
			first := int(d.Generation) % len(keys)
			keys = slices.Concat(keys[first:], keys[:first])
		}
		till := &d.Spec.Template.Spec.Containers[0]
		till.Image, till.Env = "example.com/till:1", nil
		for _, key := range keys {
			till.Env = append(till.Env, corev1.EnvVar{Name: key, Value: s.Spec.Settings[key]})
		}
		return nil
	})
}

func (k *keeper) service(ctx context.Context, s *Stall) error {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: s.Name}}
	if k.has(lengthensNames) {
		service.Name += "-public"
	}
	switch {
	case (s.Spec.Expose != nil || k.has(assumesExpose)) && s.Spec.Expose.Enabled:
	case k.has(keepsService):
		return nil
	default:
		return client.IgnoreNotFound(k.Delete(ctx, service))
	}
	return k.ensure(ctx, s, service, func() error {
		service.Spec.Selector = map[string]string{"stall": s.Name}
		if service.UID == "" {
			service.Spec.Ports = []corev1.ServicePort{{Port: 80}}
		}
		return nil
	})
}

func (k *keeper) report(ctx context.Context, s *Stall, phase string) error {
	before := copied(s).Status
	s.Status.Phase = phase
	if !k.has(observesOnce) || s.Status.ObservedGeneration == 0 {
		s.Status.ObservedGeneration = s.Generation
	}
	if k.has(stampsCondition) {
		s.Status.Conditions = nil
	}
	if k.has(beatsAndPolls) {
		s.Status.Checked = time.Now().Format(time.RFC3339)
	}
	meta.SetStatusCondition(&s.Status.Conditions, metav1.Condition{Type: "Reconciled", Status: metav1.ConditionTrue, Reason: "Done"})
	if k.has(staysShut) {
		shut := metav1.Condition{Type: "Shut", Status: metav1.ConditionTrue, Reason: "Asked"}
		if s.Spec.Expose != nil && s.Spec.Expose.Enabled {
			shut.Status = metav1.ConditionFalse
		}
		meta.SetStatusCondition(&s.Status.Conditions, shut)
	}
	if k.has(waitsForTill) || k.has(tellsReadiness) {
		d, ready := &appsv1.Deployment{}, metav1.Condition{Type: "Ready", Status: metav1.ConditionFalse, Reason: "Till"}
		if k.has(tellsReadiness) && k.Get(ctx, client.ObjectKeyFromObject(s), d) == nil && d.Status.ReadyReplicas > 0 {
			ready.Status = metav1.ConditionTrue
		}
		meta.SetStatusCondition(&s.Status.Conditions, ready)
	}
	if reflect.DeepEqual(before, copied(s).Status) {
		return nil
	}
	return k.Status().Update(ctx, s)
}
