package project

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/api/inforce"
	"github.com/steadyenv/steadyenv/internal/api/samples"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/run/grants"
)

// installCRDs installs those that the cluster does not have yet, so that the caller's own win.
func (p *Project) installCRDs(ctx context.Context, rc *running.Cluster) error {
	present, err := rc.CRDs().List(ctx)
	if err != nil {
		return err
	}
	var missing []*crd
	for _, crd := range slices.Concat(p.install.crds, p.supplied) {
		if !slices.ContainsFunc(present, named(crd.Name)) {
			missing = append(missing, pointedCRD(crd, rc.Router().Address))
		}
	}
	crds, err := crdinstall.Load(ctx, crdinstall.Objects(missing...))
	if err != nil || len(crds) == 0 {
		return err
	}
	for i := range crds {
		crds[i].Origin = p.install.String()
	}
	return rc.ChangeCRDs(ctx, func() error { return crdinstall.Install(ctx, rc.Describe().Config, crds, crdinstall.Options{}) })
}

// unappliedKinds need a program that does not run. An APIService without its server would break discovery.
var unappliedKinds = []string{"APIService", "Job"}

// applyObjects applies the install, with the webhooks last since nobody serves them yet, and returns when it is in force.
func (p *Project) applyObjects(ctx context.Context, c *cluster.Cluster, rc *running.Cluster) error {
	objects := those(p.install.objects, func(o samples.Object) bool {
		return !isWebhookConfiguration(o) && !slices.Contains(unappliedKinds, o.GetKind())
	})
	slices.SortStableFunc(objects, func(a, b samples.Object) int { return firstIf(a.GetKind() == "Namespace", b.GetKind() == "Namespace") })
	for _, program := range p.programs() {
		objects = slices.Insert(objects, 0, bare("ServiceAccount", program.pod.Namespace, program.pod.Spec.ServiceAccountName))
	}
	resources, namespaces := sets.New[schema.GroupResource](), sets.New[string]()
	apply := func(o samples.Object) error {
		kind := o.GroupVersionKind()
		mapping, err := c.Client().RESTMapper().RESTMapping(kind.GroupKind(), kind.Version)
		if meta.IsNoMatchError(err) {
			return nil // it is for another project, such as a monitor, and no program has the right to see it
		} else if err != nil {
			return err
		}
		object := o.DeepCopy()
		if mapping.Scope.Name() == meta.RESTScopeNameRoot {
			object.SetNamespace("")
		} else if !namespaces.Has(o.GetNamespace()) {
			namespaces.Insert(o.GetNamespace())
			namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: o.GetNamespace()}}
			_, err = rc.Clients().CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{})
		}
		if client.IgnoreAlreadyExists(err) == nil {
			resources.Insert(mapping.Resource.GroupResource())
			_, err = rc.Clients().Dynamic.Resource(mapping.Resource).Namespace(object.GetNamespace()).
				Apply(ctx, object.GetName(), object, metav1.ApplyOptions{FieldManager: "steadyenv", Force: true})
		}
		if err != nil && ctx.Err() == nil {
			return p.cannotTell(fmt.Sprintf("the server refuses %s: %v", o, err), fmt.Sprintf("skip: [%s/%s]", o.GetKind(), o.GetName()))
		}
		return err
	}
	for _, o := range objects {
		if err := apply(o); err != nil {
			return err
		}
	}
	var bound []string
	for _, binding := range all[rbacv1.RoleBinding](p.install, "ClusterRoleBinding", "RoleBinding") {
		bound = append(bound, binding.RoleRef.Name)
		resources.Insert(inforce.Roles)
	}
	if _, err := grants.Aggregate(ctx, rc, bound); err != nil {
		return err
	}
	if err := p.createPods(ctx, rc); err != nil {
		return err
	}
	if given := rc.Describe().Blueprint.Webhooks; len(given.Mutating)+len(given.Validating) == 0 {
		for _, o := range those(p.install.objects, isWebhookConfiguration) {
			if err := apply(pointed(o, rc.Router().Address)); err != nil {
				return err
			}
		}
	}
	return rc.Prover().Await(ctx, resources.UnsortedList()...)
}

func bare(kind, namespace, name string) samples.Object {
	return samples.Object{Unstructured: &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "v1", "kind": kind, "metadata": map[string]any{"namespace": namespace, "name": name},
	}}}
}

// createPods creates the Pod of each program that is told its name, since it may look that up. A gate keeps the Pod from being scheduled.
func (p *Project) createPods(ctx context.Context, rc *running.Cluster) error {
	for _, c := range p.programs() {
		if !c.knowsItsName() {
			continue
		}
		pod := c.pod.DeepCopy()
		pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "steadyenv.io/runs-as-a-process"}}
		err := addReplicaSet(ctx, rc.Clients().AppsV1(), c.workload, pod)
		if err == nil {
			_, err = rc.Clients().CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{})
		}
		if client.IgnoreAlreadyExists(err) != nil {
			return fmt.Errorf("the Pod of %s: %w", c.name, err)
		}
	}
	return nil
}

// addReplicaSet puts a ReplicaSet between a Pod and its Deployment, if that has stayed in the install, so that the program can follow their owners.
// No reference is a controller's and no label matches, since Kubernetes' controllers would otherwise delete the Pod.
func addReplicaSet(ctx context.Context, apps appsclient.AppsV1Interface, workload string, pod *corev1.Pod) error {
	deployment, err := apps.Deployments(pod.Namespace).Get(ctx, workload, metav1.GetOptions{})
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	ownedBy := func(kind string, owner metav1.Object) []metav1.OwnerReference {
		return []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: owner.GetName(), UID: owner.GetUID()}}
	}
	set := &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Name: workload, OwnerReferences: ownedBy("Deployment", deployment)}}
	set.Spec.Replicas, set.Spec.Template = new(int32), deployment.Spec.Template
	set.Spec.Template.Labels = map[string]string{"steadyenv.io/matches": "no-pod"}
	set.Spec.Selector = metav1.SetAsLabelSelector(set.Spec.Template.Labels)
	set, err = apps.ReplicaSets(pod.Namespace).Create(ctx, set, metav1.CreateOptions{})
	pod.OwnerReferences = ownedBy("ReplicaSet", set)
	return err
}
