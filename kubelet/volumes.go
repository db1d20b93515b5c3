package kubelet

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// StorageClass is the name of the default storage class. Its claims are bound at once, and can be expanded.
	StorageClass = "standard"
	// Provisioner is the provisioner to name in a storage class of the suite's own.
	Provisioner = "simulated.steadyenv.io"
)

// The annotations through which the volume controller talks to a provisioner.
const (
	askedProvisioner = "volume.kubernetes.io/storage-provisioner"
	provisionedBy    = "pv.kubernetes.io/provisioned-by"
)

// addStorageClass leaves it to a class of that name that is there already.
func (k *Kubelet) addStorageClass(ctx context.Context) error {
	class := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: StorageClass, Annotations: k.mark()}, Provisioner: Provisioner, AllowVolumeExpansion: ptr.To(true)}
	class.Annotations["storageclass.kubernetes.io/is-default-class"] = "true"
	_, err := k.clients.StorageV1().StorageClasses().Create(ctx, class, metav1.CreateOptions{})
	return client.IgnoreAlreadyExists(err)
}

func (k *Kubelet) removeStorageClass(ctx context.Context) error {
	api := k.clients.StorageV1().StorageClasses()
	class, err := api.Get(ctx, StorageClass, metav1.GetOptions{})
	if err == nil && k.made(class) {
		err = api.Delete(ctx, StorageClass, metav1.DeleteOptions{})
	}
	return client.IgnoreNotFound(err)
}

func volumeName(claim *corev1.PersistentVolumeClaim) string { return "pvc-" + string(claim.UID) }

func needsVolume(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Annotations[askedProvisioner] == Provisioner && claim.Spec.VolumeName == "" && claim.DeletionTimestamp == nil
}

func needsExpansion(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Annotations[askedProvisioner] == Provisioner && claim.Status.Phase == corev1.ClaimBound &&
		claim.Spec.Resources.Requests.Storage().Cmp(*claim.Status.Capacity.Storage()) > 0
}

func needsDeletion(volume *corev1.PersistentVolume) bool {
	return volume.Annotations[provisionedBy] == Provisioner && volume.Status.Phase == corev1.VolumeReleased &&
		volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete && volume.DeletionTimestamp == nil
}

func (k *Kubelet) updateClaim(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	switch {
	case needsVolume(claim):
		return k.provision(ctx, claim)
	case needsExpansion(claim):
		return k.expand(ctx, claim.DeepCopy())
	}
	return nil
}

// provision makes a volume for the claim, which the volume controller then binds.
func (k *Kubelet) provision(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	class, err := k.clients.StorageV1().StorageClasses().Get(ctx, ptr.Deref(claim.Spec.StorageClassName, StorageClass), metav1.GetOptions{})
	if err != nil {
		return err
	}
	_, err = k.clients.CoreV1().PersistentVolumes().Create(ctx, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: volumeName(claim), Annotations: map[string]string{provisionedBy: Provisioner}},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:                      corev1.ResourceList{corev1.ResourceStorage: *claim.Spec.Resources.Requests.Storage()},
			AccessModes:                   claim.Spec.AccessModes,
			VolumeMode:                    claim.Spec.VolumeMode,
			StorageClassName:              class.Name,
			PersistentVolumeReclaimPolicy: ptr.Deref(class.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete),
			ClaimRef:                      &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
			PersistentVolumeSource:        corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: Provisioner, VolumeHandle: volumeName(claim)}},
		},
	}, metav1.CreateOptions{})
	return client.IgnoreAlreadyExists(err)
}

func (k *Kubelet) expand(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	claim.Status.Capacity = corev1.ResourceList{corev1.ResourceStorage: *claim.Spec.Resources.Requests.Storage()}
	patch, err := json.Marshal(map[string]any{"spec": map[string]any{"capacity": claim.Status.Capacity}})
	if err == nil {
		_, err = k.clients.CoreV1().PersistentVolumes().Patch(ctx, claim.Spec.VolumeName, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	if err == nil {
		_, err = k.clients.CoreV1().PersistentVolumeClaims(claim.Namespace).UpdateStatus(ctx, claim, metav1.UpdateOptions{})
	}
	return err
}

func (k *Kubelet) updateVolume(ctx context.Context, volume *corev1.PersistentVolume) error {
	if !needsDeletion(volume) {
		return nil
	}
	return client.IgnoreNotFound(k.clients.CoreV1().PersistentVolumes().Delete(ctx, volume.Name, metav1.DeleteOptions{}))
}

// storageDue describes a claim or volume that the provisioner has yet to act on.
func (k *Kubelet) storageDue(ctx context.Context) (string, error) {
	claims, err := k.clients.CoreV1().PersistentVolumeClaims("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", err
	}
	volumes, err := k.clients.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", err
	}
	exists := map[string]bool{}
	for _, volume := range volumes.Items {
		if exists[volume.Name] = true; needsDeletion(&volume) {
			return "the provisioner has yet to delete volume " + volume.Name, nil
		}
	}
	for _, claim := range claims.Items {
		if needsVolume(&claim) && !exists[volumeName(&claim)] || needsExpansion(&claim) {
			return fmt.Sprintf("the provisioner has yet to serve claim %s/%s", claim.Namespace, claim.Name), nil
		}
	}
	return "", nil
}
