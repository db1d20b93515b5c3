package podlife

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// Kind is a kind of object that a pod cannot start without, as a kubelet spells it in messages.
type Kind string

// The kinds.
const (
	Secret         Kind = "secret"
	ConfigMap      Kind = "configmap"
	ServiceAccount Kind = "serviceaccount"
	// BoundClaim is a claim that has a volume.
	BoundClaim Kind = "bound persistentvolumeclaim"
)

// missing describes what is absent of an object and its keys, or returns "".
func (s *Step) missing(kind Kind, name string, optional *bool, wanted ...string) string {
	if ptr.Deref(optional, false) || s.ordered(IgnoreMissing) {
		return ""
	}
	keys, exists := s.Surroundings.Keys(kind, name)
	if !exists {
		s.Blocked = true
		return fmt.Sprintf("%s %q not found", kind, name)
	}
	for _, key := range wanted {
		if !slices.Contains(keys, key) {
			s.Blocked = true
			return fmt.Sprintf("couldn't find key %s in %s %s/%s", key, kind, s.Pod.Namespace, name)
		}
	}
	return ""
}

// missingForPod describes what is missing of the pod's service account and volumes, or returns "". Like a kubelet, it passes over the
// volumes that no container uses.
func (s *Step) missingForPod() string {
	if account := s.Pod.Spec.ServiceAccountName; account != "" {
		if missing := s.missing(ServiceAccount, account, nil); missing != "" {
			return missing
		}
	}
	for _, volume := range s.Pod.Spec.Volumes {
		used := HasContainer(s.Pod, func(c corev1.Container) bool {
			return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume.Name }) ||
				slices.ContainsFunc(c.VolumeDevices, func(d corev1.VolumeDevice) bool { return d.Name == volume.Name })
		})
		if !used {
			continue
		}
		if missing := s.missingForVolume(volume); missing != "" {
			return fmt.Sprintf("MountVolume.SetUp failed for volume %q: %s", volume.Name, missing)
		}
	}
	return ""
}

func (s *Step) missingForVolume(v corev1.Volume) (missing string) {
	switch {
	case v.Secret != nil:
		return s.missing(Secret, v.Secret.SecretName, v.Secret.Optional, keysOf(v.Secret.Items)...)
	case v.ConfigMap != nil:
		return s.missing(ConfigMap, v.ConfigMap.Name, v.ConfigMap.Optional, keysOf(v.ConfigMap.Items)...)
	case ClaimOf(s.Pod, v) != "":
		return s.missing(BoundClaim, ClaimOf(s.Pod, v), nil)
	case v.Projected != nil:
		for _, source := range v.Projected.Sources {
			if from := source.Secret; from != nil {
				missing = cmp.Or(missing, s.missing(Secret, from.Name, from.Optional, keysOf(from.Items)...))
			}
			if from := source.ConfigMap; from != nil {
				missing = cmp.Or(missing, s.missing(ConfigMap, from.Name, from.Optional, keysOf(from.Items)...))
			}
		}
	}
	return missing
}

// ClaimOf returns the name of the claim behind a pod's volume, or "".
func ClaimOf(pod *corev1.Pod, v corev1.Volume) string {
	switch {
	case v.PersistentVolumeClaim != nil:
		return v.PersistentVolumeClaim.ClaimName
	case v.Ephemeral != nil:
		return pod.Name + "-" + v.Name
	}
	return ""
}

func keysOf(items []corev1.KeyToPath) (keys []string) {
	for _, item := range items {
		keys = append(keys, item.Key)
	}
	return keys
}

// missingForContainer describes a missing source of a container's variables, or returns "". A kubelet reads those sources at each start.
func (s *Step) missingForContainer(c container) (missing string) {
	for _, source := range c.EnvFrom {
		if from := source.SecretRef; from != nil {
			missing = cmp.Or(missing, s.missing(Secret, from.Name, from.Optional))
		}
		if from := source.ConfigMapRef; from != nil {
			missing = cmp.Or(missing, s.missing(ConfigMap, from.Name, from.Optional))
		}
	}
	for _, variable := range c.Env {
		source := cmp.Or(variable.ValueFrom, &corev1.EnvVarSource{})
		if from := source.SecretKeyRef; from != nil {
			missing = cmp.Or(missing, s.missing(Secret, from.Name, from.Optional, from.Key))
		}
		if from := source.ConfigMapKeyRef; from != nil {
			missing = cmp.Or(missing, s.missing(ConfigMap, from.Name, from.Optional, from.Key))
		}
	}
	return missing
}
