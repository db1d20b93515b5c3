package workloads

import (
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

func TestJobThatLacksPodsLags(t *testing.T) {
	for name, c := range map[string]struct {
		spec   batchv1.JobSpec
		status batchv1.JobStatus
		pods   podCount
		want   lag
	}{
		"no pod":                {want: certainly},
		"its pod":               {pods: podCount{active: 1}},
		"no parallelism":        {spec: batchv1.JobSpec{Parallelism: ptr.To[int32](0)}},
		"a queue that is empty": {spec: batchv1.JobSpec{Parallelism: ptr.To[int32](3)}, status: batchv1.JobStatus{Succeeded: 1}, pods: podCount{active: 1}},
		"a terminating pod":     {pods: podCount{terminating: 1}, want: certainly},
		"one that must end":     {spec: batchv1.JobSpec{PodReplacementPolicy: ptr.To(batchv1.Failed)}, pods: podCount{terminating: 1}},
		"the last index": {
			spec:   batchv1.JobSpec{Parallelism: ptr.To[int32](3), Completions: ptr.To[int32](6)},
			status: batchv1.JobStatus{Succeeded: 1, FailedIndexes: ptr.To("0,2-4")}, pods: podCount{active: 1},
		},
		"an index without a pod": {
			spec:   batchv1.JobSpec{Parallelism: ptr.To[int32](3), Completions: ptr.To[int32](7)},
			status: batchv1.JobStatus{Succeeded: 1, FailedIndexes: ptr.To("0,2-4")}, pods: podCount{active: 1}, want: certainly,
		},
	} {
		c.status.StartTime, c.status.Active, c.status.Terminating = &metav1.Time{}, c.pods.active, &c.pods.terminating
		NewWithT(t).Expect(jobLag(&batchv1.Job{Spec: c.spec, Status: c.status}, c.pods)).To(Equal(c.want), name)
	}
}

func TestDaemonSetWaitsForAPodThatAFinalizerKeeps(t *testing.T) {
	g, set := NewWithT(t), &appsv1.DaemonSet{Status: appsv1.DaemonSetStatus{DesiredNumberScheduled: 1}}
	pods := []corev1.Pod{{Status: corev1.PodStatus{Phase: corev1.PodFailed}}}
	pods[0].OwnerReferences = []metav1.OwnerReference{{Controller: ptr.To(true)}}
	g.Expect(daemonSetLag(set, countPods(pods)[""])).To(Equal(certainly))
	pods[0].DeletionTimestamp = &metav1.Time{}
	g.Expect(daemonSetLag(set, countPods(pods)[""])).To(Equal(upToDate))
}
