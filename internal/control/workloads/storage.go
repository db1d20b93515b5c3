package workloads

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// findStorage finds the claims that can be bound or handed to a provisioner, and the volumes whose claim is gone.
func (r *reader) findStorage() {
	core := r.clients.CoreV1()
	claims := sourceOf[corev1.PersistentVolumeClaim](r, corev1.Resource("persistentvolumeclaims"), core.PersistentVolumeClaims("").List)
	volumes := sourceOf[corev1.PersistentVolume](r, corev1.Resource("persistentvolumes"), core.PersistentVolumes().List)
	classes := sourceOf[storagev1.StorageClass](r, storagev1.Resource("storageclasses"), r.clients.StorageV1().StorageClasses().List)
	find(r, volumeBinder, prompt, claims, func(claim *corev1.PersistentVolumeClaim) lag {
		return perhaps.when(claim.Status.Phase == corev1.ClaimPending && canMove(claim, volumes.items(), classes.items()))
	})
	find(r, volumeBinder, prompt, volumes, func(volume *corev1.PersistentVolume) lag {
		return perhaps.when(volume.Status.Phase == corev1.VolumeBound && volume.Spec.ClaimRef != nil &&
			!slices.ContainsFunc(claims.items(), func(claim corev1.PersistentVolumeClaim) bool { return claim.UID == volume.Spec.ClaimRef.UID }))
	})
}

// canMove reports whether the volume controller seems to have something to do for a pending claim.
func canMove(claim *corev1.PersistentVolumeClaim, volumes []corev1.PersistentVolume, classes []storagev1.StorageClass) bool {
	className, waitsForPod := ptr.Deref(claim.Spec.StorageClassName, ""), false
	for _, class := range classes {
		if claim.Spec.StorageClassName == nil && class.Annotations["storageclass.kubernetes.io/is-default-class"] == "true" && claim.Spec.VolumeName == "" {
			return true
		}
		if class.Name != className {
			continue
		}
		waitsForPod = ptr.Deref(class.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer
		provisionerIsDue := (!waitsForPod || claim.Annotations["volume.kubernetes.io/selected-node"] != "") && class.Provisioner != "kubernetes.io/no-provisioner"
		if provisionerIsDue && claim.Spec.VolumeName == "" && claim.Annotations["volume.kubernetes.io/storage-provisioner"] == "" {
			return true
		}
	}
	return slices.ContainsFunc(volumes, func(volume corev1.PersistentVolume) bool {
		if reserved := volume.Spec.ClaimRef; reserved != nil {
			return reserved.Namespace == claim.Namespace && reserved.Name == claim.Name && (reserved.UID == "" || reserved.UID == claim.UID)
		}
		return volume.Name == claim.Spec.VolumeName || claim.Spec.VolumeName == "" && !waitsForPod && volume.Spec.StorageClassName == className &&
			volume.Spec.Capacity.Storage().Cmp(*claim.Spec.Resources.Requests.Storage()) >= 0 && sets.New(volume.Spec.AccessModes...).HasAll(claim.Spec.AccessModes...)
	})
}
