package workloads

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"
	"k8s.io/utils/ptr"

	"github.com/steadyenv/steadyenv/internal/control/podlife"
)

// podCount counts the pods of one owner. A pod is in one of active, terminating and ended.
type podCount struct {
	active, terminating, ended int32
	ready                      int32 // of the active
	// untracked counts the pods that have ended and still have their Job's finalizer.
	untracked int32
	// deleted counts the pods that are being deleted, also those that have ended and are kept by a finalizer.
	deleted int32
}

func isReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && !podlife.HasEnded(pod) && podlife.Holds(pod, corev1.PodReady)
}

func countPods(pods []corev1.Pod) map[types.UID]podCount {
	counts := map[types.UID]podCount{}
	for i := range pods {
		pod, owner := &pods[i], metav1.GetControllerOfNoCopy(&pods[i])
		if owner == nil {
			continue
		}
		n := counts[owner.UID]
		if pod.DeletionTimestamp != nil {
			n.deleted++
		}
		switch {
		case podlife.HasEnded(pod):
			n.ended++
			if slices.Contains(pod.Finalizers, batchv1.JobTrackingFinalizer) {
				n.untracked++
			}
		case pod.DeletionTimestamp != nil:
			n.terminating++
		default:
			n.active++
			if isReady(pod) {
				n.ready++
			}
		}
		counts[owner.UID] = n
	}
	return counts
}

func jobLag(job *batchv1.Job, pods podCount) lag {
	has := func(kinds ...batchv1.JobConditionType) bool {
		return slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
			return slices.Contains(kinds, c.Type) && c.Status == corev1.ConditionTrue
		})
	}
	status, uncounted := job.Status, ptr.Deref(job.Status.UncountedTerminatedPods, batchv1.UncountedTerminatedPods{})
	suspended := has(batchv1.JobSuspended)
	switch {
	case ptr.Deref(job.Spec.ManagedBy, batchv1.JobControllerName) != batchv1.JobControllerName:
		return upToDate
	case has(batchv1.JobComplete, batchv1.JobFailed):
		return perhaps.when(pods.untracked > 0)
	case has(batchv1.JobSuccessCriteriaMet, batchv1.JobFailureTarget):
		return certainly.when(pods.terminating == 0)
	case len(uncounted.Succeeded)+len(uncounted.Failed) > 0,
		status.Active != pods.active, ptr.Deref(status.Ready, 0) != pods.ready,
		ptr.Deref(job.Spec.Suspend, false) != suspended,
		!suspended && (status.StartTime == nil || podsLacking(job, pods) > 0):
		return certainly
	}
	// With a limit for each index, a failed pod keeps its finalizer until it is replaced. A feature gate can turn off the count.
	return perhaps.when(pods.untracked > 0 || ptr.Deref(status.Terminating, 0) != pods.terminating)
}

// podsLacking returns how many more pods a running Job wants.
func podsLacking(job *batchv1.Job, pods podCount) int32 {
	want := ptr.Deref(job.Spec.Parallelism, 1)
	if completions := job.Spec.Completions; completions != nil {
		// The indexes are a list such as "1,3-5", which is also the format of a set of CPUs.
		failed, _ := cpuset.Parse(ptr.Deref(job.Status.FailedIndexes, "")) // the server has validated it
		want = min(want, *completions-job.Status.Succeeded-int32(failed.Size()))
	} else if job.Status.Succeeded > 0 {
		return 0
	}
	if ptr.Deref(job.Spec.PodReplacementPolicy, "") == batchv1.Failed || job.Spec.PodFailurePolicy != nil {
		want -= pods.terminating
	}
	return want - pods.active
}

func replicaSetLag(set *appsv1.ReplicaSet, pods podCount) lag {
	status := set.Status
	return certainly.when(status.ObservedGeneration < set.Generation || status.Replicas != pods.active || status.ReadyReplicas != pods.ready ||
		pods.active != ptr.Deref(set.Spec.Replicas, 1))
}

func deploymentLag(d *appsv1.Deployment, sets []appsv1.ReplicaSet) lag {
	var asked, existing, available int32
	for i, set := range sets {
		if metav1.IsControlledBy(&sets[i], d) {
			asked, existing, available = asked+ptr.Deref(set.Spec.Replicas, 1), existing+set.Status.Replicas, available+set.Status.AvailableReplicas
		}
	}
	status, want := d.Status, ptr.Deref(d.Spec.Replicas, 1)
	// A rollout goes on whenever all that it has asked for is available.
	goesOn := !d.Spec.Paused && available == asked && (status.UpdatedReplicas != want || asked != want) && (asked > 0 || d.Spec.Strategy.RollingUpdate != nil)
	return max(certainly.when(status.ObservedGeneration < d.Generation), perhaps.when(status.Replicas != existing || status.AvailableReplicas != available || goesOn))
}

func statefulSetLag(set *appsv1.StatefulSet, pods podCount) lag {
	status, want, strategy := set.Status, ptr.Deref(set.Spec.Replicas, 1), set.Spec.UpdateStrategy
	switch {
	case status.ObservedGeneration < set.Generation:
		return certainly
	case pods.deleted > 0:
		return upToDate
	}
	partition := ptr.Deref(ptr.Deref(strategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{}).Partition, 0)
	rolls := strategy.Type == appsv1.RollingUpdateStatefulSetStrategyType && status.UpdatedReplicas < want-partition
	allAvailable := status.AvailableReplicas == pods.active
	scales := pods.active != want && (allAvailable || set.Spec.PodManagementPolicy == appsv1.ParallelPodManagement)
	// It may wait for an earlier pod, or for a claim to go.
	return perhaps.when(pods.ended > 0 || status.Replicas != pods.active || status.ReadyReplicas != pods.ready || scales || allAvailable && rolls)
}

func daemonSetLag(set *appsv1.DaemonSet, pods podCount) lag {
	status := set.Status
	switch {
	case status.ObservedGeneration < set.Generation:
		return certainly
	case pods.deleted > 0:
		return upToDate
	case pods.ended > 0 || pods.active < status.DesiredNumberScheduled:
		return certainly
	}
	return perhaps.when(pods.active == status.DesiredNumberScheduled && status.NumberReady != pods.ready)
}
