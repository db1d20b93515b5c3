package podlife

import (
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
)

// gatedFields has a function for each part of a status that some servers do not store, which clears that part.
var gatedFields = [...]func(*corev1.PodStatus){
	func(s *corev1.PodStatus) {
		s.ObservedGeneration = 0
		for i := range s.Conditions {
			s.Conditions[i].ObservedGeneration = 0
		}
	},
	func(s *corev1.PodStatus) { s.Resources, s.AllocatedResources = nil, nil },
	inEachContainer(func(c *corev1.ContainerStatus) { c.Resources = nil }),
	inEachContainer(func(c *corev1.ContainerStatus) { c.AllocatedResources = nil }),
	inEachContainer(func(c *corev1.ContainerStatus) { c.VolumeMounts = nil }),
	inEachContainer(func(c *corev1.ContainerStatus) { c.StopSignal = nil }),
}

func inEachContainer(change func(*corev1.ContainerStatus)) func(*corev1.PodStatus) {
	return func(s *corev1.PodStatus) {
		for _, statuses := range [][]corev1.ContainerStatus{s.InitContainerStatuses, s.ContainerStatuses, s.EphemeralContainerStatuses} {
			for i := range statuses {
				change(&statuses[i])
			}
		}
	}
}

// DroppedFields knows which parts of a status a server drops, because of its
// version or its feature gates. Its zero value knows of none.
type DroppedFields struct{ dropped [len(gatedFields)]atomic.Bool }

// Learn compares a status as it was sent with what the server has stored.
func (d *DroppedFields) Learn(sent, stored *corev1.PodStatus) {
	if equality.Semantic.DeepEqual(sent, stored) {
		return
	}
	for i, erase := range gatedFields {
		has := func(status *corev1.PodStatus) bool {
			without := status.DeepCopy()
			erase(without)
			return !equality.Semantic.DeepEqual(status, without)
		}
		if has(sent) && !has(stored) {
			d.dropped[i].Store(true)
		}
	}
}

// Clear takes those parts out of a status.
func (d *DroppedFields) Clear(status *corev1.PodStatus) {
	for i, erase := range gatedFields {
		if d.dropped[i].Load() {
			erase(status)
		}
	}
}
