package workloads

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// podCount counts the pods of one owner. A pod is in one of active, terminating and ended.
type podCount struct {
	active, terminating, ended int32
	ready                      int32 // of the active
	// untracked counts the pods that have ended and still have their Job's finalizer.
	untracked int32
}

func hasEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func isReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && !hasEnded(pod) &&
		slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
}

func countPods(pods []corev1.Pod) map[types.UID]podCount {
	counts := map[types.UID]podCount{}
	for i := range pods {
		pod, owner := &pods[i], metav1.GetControllerOfNoCopy(&pods[i])
		if owner == nil {
			continue
		}
		n := counts[owner.UID]
		switch {
		case hasEnded(pod):
			if n.ended++; slices.Contains(pod.Finalizers, batchv1.JobTrackingFinalizer) {
				n.untracked++
			}
		case pod.DeletionTimestamp != nil:
			n.terminating++
		default:
			if n.active++; isReady(pod) {
				n.ready++
			}
		}
		counts[owner.UID] = n
	}
	return counts
}

func jobLags(job *batchv1.Job, pods podCount) bool {
	has := func(kinds ...batchv1.JobConditionType) bool {
		return slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
			return slices.Contains(kinds, c.Type) && c.Status == corev1.ConditionTrue
		})
	}
	status, uncounted := job.Status, ptr.Deref(job.Status.UncountedTerminatedPods, batchv1.UncountedTerminatedPods{})
	switch {
	case ptr.Deref(job.Spec.ManagedBy, batchv1.JobControllerName) != batchv1.JobControllerName:
		return false
	case has(batchv1.JobComplete, batchv1.JobFailed):
		return pods.untracked > 0
	case has(batchv1.JobSuccessCriteriaMet, batchv1.JobFailureTarget):
		return pods.terminating == 0
	}
	return pods.untracked+int32(len(uncounted.Succeeded)+len(uncounted.Failed)) > 0 ||
		status.Active != pods.active || ptr.Deref(status.Ready, 0) != pods.ready || ptr.Deref(status.Terminating, 0) != pods.terminating ||
		ptr.Deref(job.Spec.Suspend, false) != has(batchv1.JobSuspended) || !has(batchv1.JobSuspended) && status.StartTime == nil
}

func replicaSetLags(set *appsv1.ReplicaSet, pods podCount) bool {
	status := set.Status
	refused := slices.ContainsFunc(status.Conditions, func(c appsv1.ReplicaSetCondition) bool { return c.Type == appsv1.ReplicaSetReplicaFailure })
	return status.ObservedGeneration < set.Generation || status.Replicas != pods.active || status.ReadyReplicas != pods.ready ||
		!refused && pods.active != ptr.Deref(set.Spec.Replicas, 1)
}

func deploymentLags(d *appsv1.Deployment, sets []appsv1.ReplicaSet) bool {
	var asked, existing, available int32
	for i, set := range sets {
		if metav1.IsControlledBy(&sets[i], d) {
			asked, existing, available = asked+ptr.Deref(set.Spec.Replicas, 1), existing+set.Status.Replicas, available+set.Status.AvailableReplicas
		}
	}
	status, want := d.Status, ptr.Deref(d.Spec.Replicas, 1)
	// A rollout goes on whenever all that it has asked for is available.
	goesOn := !d.Spec.Paused && available == asked && (status.UpdatedReplicas != want || asked != want) && (asked > 0 || d.Spec.Strategy.RollingUpdate != nil)
	return status.ObservedGeneration < d.Generation || status.Replicas != existing || status.AvailableReplicas != available || goesOn
}

func statefulSetLags(set *appsv1.StatefulSet, pods podCount) bool {
	status, want, strategy := set.Status, ptr.Deref(set.Spec.Replicas, 1), set.Spec.UpdateStrategy
	rolls := strategy.Type == appsv1.RollingUpdateStatefulSetStrategyType && (strategy.RollingUpdate == nil || ptr.Deref(strategy.RollingUpdate.Partition, 0) == 0)
	goesOn := status.AvailableReplicas == pods.active && (pods.active != want || rolls && status.UpdatedReplicas != want)
	return status.ObservedGeneration < set.Generation || pods.terminating == 0 && (pods.ended > 0 || status.Replicas != pods.active || status.ReadyReplicas != pods.ready || goesOn)
}

func daemonSetLags(set *appsv1.DaemonSet, pods podCount) bool {
	status := set.Status
	return status.ObservedGeneration < set.Generation ||
		pods.terminating == 0 && (pods.ended > 0 || pods.active < status.DesiredNumberScheduled || pods.active == status.DesiredNumberScheduled && status.NumberReady != pods.ready)
}
