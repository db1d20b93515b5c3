package nodesim

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/control/podlife"
)

// The names of the default storage class, and of its provisioner.
const (
	StorageClass = "standard"
	Provisioner  = "simulated.steadyenv.io"
)

// The annotations through which the volume controller and the scheduler talk to a provisioner.
const (
	askedProvisioner = "volume.kubernetes.io/storage-provisioner"
	selectedNode     = "volume.kubernetes.io/selected-node"
	provisionedBy    = "pv.kubernetes.io/provisioned-by"
)

// addStorageClass creates a storage class of ours, unless one of that name exists.
func (s *Simulator) addStorageClass(ctx context.Context, name string) error {
	class := &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: s.mark()}, Provisioner: Provisioner,
		AllowVolumeExpansion: ptr.To(true), VolumeBindingMode: ptr.To(storagev1.VolumeBindingWaitForFirstConsumer),
	}
	if s.schedules {
		class.VolumeBindingMode = ptr.To(storagev1.VolumeBindingImmediate)
	}
	class.Annotations["storageclass.kubernetes.io/is-default-class"] = strconv.FormatBool(name == StorageClass)
	_, err := s.clients.StorageV1().StorageClasses().Create(ctx, class, metav1.CreateOptions{})
	return client.IgnoreAlreadyExists(err)
}

func (s *Simulator) removeStorageClass(ctx context.Context) error {
	api := s.clients.StorageV1().StorageClasses()
	class, err := api.Get(ctx, StorageClass, metav1.GetOptions{})
	if err == nil && s.made(class) {
		err = api.Delete(ctx, StorageClass, metav1.DeleteOptions{})
	}
	return client.IgnoreNotFound(err)
}

func (s *Simulator) volumeChore(volume *corev1.PersistentVolume) chore {
	if volume.Annotations[provisionedBy] != Provisioner || volume.Status.Phase != corev1.VolumeReleased ||
		volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete || volume.DeletionTimestamp != nil {
		return chore{}
	}
	return chore{do: func(ctx context.Context) error {
		// A volume populator may be giving the volume to another claim, so it is deleted only if it has not changed.
		unchanged := &metav1.Preconditions{ResourceVersion: &volume.ResourceVersion}
		return client.IgnoreNotFound(s.clients.CoreV1().PersistentVolumes().Delete(ctx, volume.Name, metav1.DeleteOptions{Preconditions: unchanged}))
	}}
}

func (p planner) claimChore(claim *corev1.PersistentVolumeClaim) (chore, error) {
	isOurs := claim.Annotations[askedProvisioner] == Provisioner || p.schedules && ptr.Deref(claim.Spec.StorageClassName, "") != ""
	switch {
	case !isOurs || claim.DeletionTimestamp != nil:
	case claim.Status.Phase == corev1.ClaimBound:
		return p.modification(claim)
	case claim.Spec.VolumeName == "" && !isForAPopulator(claim):
		return p.provisioning(claim)
	}
	return chore{}, nil
}

// isForAPopulator reports whether a claim's source is of a kind that no provisioner knows.
func isForAPopulator(claim *corev1.PersistentVolumeClaim) bool {
	source := claim.Spec.DataSourceRef
	return source != nil && !isClaim(source) && (ptr.Deref(source.APIGroup, "") != "snapshot.storage.k8s.io" || source.Kind != "VolumeSnapshot")
}

func isClaim(source *corev1.TypedObjectReference) bool {
	return source != nil && ptr.Deref(source.APIGroup, "") == "" && source.Kind == "PersistentVolumeClaim"
}

// provisioning makes a volume for the claim, which the volume controller then binds.
func (p planner) provisioning(claim *corev1.PersistentVolumeClaim) (chore, error) {
	name, volumes := "pvc-"+string(claim.UID), p.clients.CoreV1().PersistentVolumes()
	if _, err := volumes.Get(p.ctx, name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return chore{}, err
	}
	p.reads(storagev1.Resource("storageclasses"))
	className := cmp.Or(claim.Annotations[corev1.BetaStorageClassAnnotation], ptr.Deref(claim.Spec.StorageClassName, StorageClass))
	class, err := p.clients.StorageV1().StorageClasses().Get(p.ctx, className, metav1.GetOptions{})
	if apierrors.IsNotFound(err) && p.schedules {
		return chore{do: func(ctx context.Context) error { return p.addStorageClass(ctx, className) }}, nil
	}
	if err != nil {
		return chore{again: blockedPause}, client.IgnoreNotFound(err)
	}
	obstacle, err := p.obstacleTo(claim)
	if err != nil {
		return chore{}, err
	}
	if obstacle != "" {
		return p.refusal(claim, obstacle), nil
	}
	node, err := p.node(claim.Annotations[selectedNode])
	if err != nil {
		return chore{}, err
	}
	return chore{do: func(ctx context.Context) error {
		_, err := volumes.Create(ctx, &corev1.PersistentVolume{
			ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{provisionedBy: Provisioner}},
			Spec: corev1.PersistentVolumeSpec{
				Capacity:                      corev1.ResourceList{corev1.ResourceStorage: *claim.Spec.Resources.Requests.Storage()},
				AccessModes:                   claim.Spec.AccessModes,
				VolumeMode:                    claim.Spec.VolumeMode,
				VolumeAttributesClassName:     nonEmpty(claim.Spec.VolumeAttributesClassName),
				StorageClassName:              class.Name,
				MountOptions:                  class.MountOptions,
				NodeAffinity:                  topologyOf(class, node),
				PersistentVolumeReclaimPolicy: ptr.Deref(class.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete),
				ClaimRef:                      ptr.To(referenceTo("PersistentVolumeClaim", claim)),
				PersistentVolumeSource:        corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: Provisioner, VolumeHandle: name}},
			},
		}, metav1.CreateOptions{})
		return client.IgnoreAlreadyExists(err)
	}}, nil
}

func nonEmpty(name *string) *string {
	if ptr.Deref(name, "") == "" {
		return nil
	}
	return name
}

// refusal leaves a claim pending, and says why in an event, once.
func (p planner) refusal(claim *corev1.PersistentVolumeClaim, obstacle string) chore {
	c, key := chore{again: blockedPause, atOnce: true}, string(claim.UID)+obstacle
	if _, said := p.refusedClaims.Load(key); !said {
		p.reads(corev1.Resource("events"))
		c.do = func(ctx context.Context) error {
			p.refusedClaims.Store(key, nil)
			p.warn(ctx, referenceTo("PersistentVolumeClaim", claim), podlife.Warning{Reason: "ProvisioningFailed", Message: obstacle})
			return nil
		}
	}
	return c
}

// obstacleTo returns why a claim gets no volume, or "".
func (p planner) obstacleTo(claim *corev1.PersistentVolumeClaim) (string, error) {
	if claim.Spec.Selector != nil {
		return "claim Selector is not supported", nil
	}
	if source := claim.Spec.DataSourceRef; isClaim(source) {
		original, err := p.clients.CoreV1().PersistentVolumeClaims(ptr.Deref(source.Namespace, claim.Namespace)).Get(p.ctx, source.Name, metav1.GetOptions{})
		if err != nil || original.Status.Phase != corev1.ClaimBound {
			return fmt.Sprintf("the claim %s that is to be cloned is missing or not bound", source.Name), client.IgnoreNotFound(err)
		}
		if claim.Spec.Resources.Requests.Storage().Cmp(*original.Spec.Resources.Requests.Storage()) < 0 {
			return fmt.Sprintf("the claim %s that is to be cloned is larger than this one", source.Name), nil
		}
	}
	if usable, err := p.hasAttributesClass(claim); !usable {
		return fmt.Sprintf("there is no VolumeAttributesClass %s with the driver %s", *claim.Spec.VolumeAttributesClassName, Provisioner), err
	}
	return "", nil
}

// hasAttributesClass reports whether a claim names none, or one of ours that exists.
func (p planner) hasAttributesClass(claim *corev1.PersistentVolumeClaim) (bool, error) {
	name, resource := ptr.Deref(claim.Spec.VolumeAttributesClassName, ""), storagev1.Resource("volumeattributesclasses")
	if name == "" {
		return true, nil
	}
	p.reads(resource)
	for _, version := range []string{"v1", "v1beta1", "v1alpha1"} {
		class, err := p.clients.Dynamic.Resource(resource.WithVersion(version)).Get(p.ctx, name, metav1.GetOptions{})
		if !apierrors.IsNotFound(err) {
			return err == nil && class.Object["driverName"] == Provisioner, err
		}
	}
	return false, nil
}

// topologyOf ties a volume to the zone of the node that the scheduler has chosen, or else to the first place that its class allows.
func topologyOf(class *storagev1.StorageClass, node *corev1.Node) *corev1.VolumeNodeAffinity {
	place := map[string]string{}
	for i, term := range class.AllowedTopologies {
		for _, allowed := range term.MatchLabelExpressions {
			if node != nil {
				place[allowed.Key] = node.Labels[allowed.Key]
			} else if i == 0 {
				place[allowed.Key] = allowed.Values[0]
			}
		}
	}
	if node != nil {
		place[corev1.LabelTopologyZone] = node.Labels[corev1.LabelTopologyZone]
	}
	var term corev1.NodeSelectorTerm
	for _, key := range slices.Sorted(maps.Keys(place)) {
		if place[key] != "" {
			term.MatchExpressions = append(term.MatchExpressions, corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{place[key]}})
		}
	}
	if len(term.MatchExpressions) == 0 {
		return nil
	}
	return &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}}}
}

// modification gives a bound claim and its volume the size and the attributes class that it now asks for.
func (p planner) modification(claim *corev1.PersistentVolumeClaim) (c chore, err error) {
	next, volumeSpec := claim.DeepCopy(), map[string]any{}
	if size := claim.Spec.Resources.Requests.Storage(); size.Cmp(*claim.Status.Capacity.Storage()) > 0 {
		next.Status.Capacity = corev1.ResourceList{corev1.ResourceStorage: *size}
		next.Status.AllocatedResources, volumeSpec["capacity"] = next.Status.Capacity, next.Status.Capacity
	}
	next.Status.ModifyVolumeStatus = nil
	if class := ptr.Deref(claim.Spec.VolumeAttributesClassName, ""); class != "" && class != ptr.Deref(claim.Status.CurrentVolumeAttributesClassName, "") {
		usable, err := p.hasAttributesClass(claim)
		if err != nil {
			return c, err
		}
		if usable {
			next.Status.CurrentVolumeAttributesClassName, volumeSpec["volumeAttributesClassName"] = &class, class
		} else {
			next.Status.ModifyVolumeStatus = &corev1.ModifyVolumeStatus{TargetVolumeAttributesClassName: class, Status: corev1.PersistentVolumeClaimModifyVolumePending}
			c.again = blockedPause
		}
	}
	if equality.Semantic.DeepEqual(next.Status, claim.Status) {
		return c, nil
	}
	c.do = func(ctx context.Context) error {
		patch, err := json.Marshal(map[string]any{"spec": volumeSpec})
		if err == nil {
			_, err = p.clients.CoreV1().PersistentVolumes().Patch(ctx, claim.Spec.VolumeName, types.MergePatchType, patch, metav1.PatchOptions{})
		}
		if err == nil {
			_, err = p.clients.CoreV1().PersistentVolumeClaims(claim.Namespace).UpdateStatus(ctx, next, metav1.UpdateOptions{})
		}
		return client.IgnoreNotFound(err)
	}
	return c, nil
}
