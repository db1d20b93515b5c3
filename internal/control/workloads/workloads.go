// Package workloads tells from a cluster's objects that one of Kubernetes' own
// controllers has work left. They batch events and back off after conflicts, so
// a short silence does not show that they have finished.
package workloads

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/api/kube"
)

// Controllers are kube-controller-manager's names of those that a cluster with nodes runs.
var Controllers = []string{
	deployments, replicaSets, statefulSets, daemonSets, jobs, endpointSlices, volumeBinder, disruptionBudgets,
	"cronjob-controller", "replicationcontroller-controller", "ttl-after-finished-controller", "endpoints-controller",
	"persistentvolumeclaim-protection-controller", "persistentvolume-protection-controller", "ephemeral-volume-controller",
}

const (
	deployments       = "deployment-controller"
	replicaSets       = "replicaset-controller"
	statefulSets      = "statefulset-controller"
	daemonSets        = "daemonset-controller"
	jobs              = "job-controller"
	endpointSlices    = "endpointslice-controller"
	volumeBinder      = "persistentvolume-binder-controller"
	disruptionBudgets = "disruption-controller"
)

// Patience is how long a controller may stay silent over its work. The Job and
// EndpointSlice controllers take a second, and two more after a conflict.
const Patience = 5 * time.Second

// Resources are those whose objects [Lagging] reads.
var Resources = []schema.GroupResource{
	corev1.Resource("pods"), corev1.Resource("services"), corev1.Resource("persistentvolumeclaims"), corev1.Resource("persistentvolumes"),
	appsv1.Resource("deployments"), appsv1.Resource("replicasets"), appsv1.Resource("statefulsets"), appsv1.Resource("daemonsets"),
	batchv1.Resource("jobs"), discoveryv1.Resource("endpointslices"), policyv1.Resource("poddisruptionbudgets"),
}

// reader lists objects, and keeps the first error.
type reader struct {
	ctx     context.Context
	clients *kube.Clients
	err     error
}

func list[L any](r *reader, from func(context.Context, metav1.ListOptions) (*L, error)) *L {
	all, err := from(r.ctx, metav1.ListOptions{})
	if err != nil {
		r.err = cmp.Or(r.err, client.IgnoreNotFound(err)) // its API group may be turned off
		return new(L)
	}
	return all
}

// first names the first object that lags, or returns "".
func first[T any, P interface {
	*T
	metav1.Object
}](items []T, lags func(P) bool) string {
	for i := range items {
		if object := P(&items[i]); object.GetDeletionTimestamp() == nil && lags(object) {
			return path.Join(object.GetNamespace(), object.GetName())
		}
	}
	return ""
}

// Lagging describes one object that a running controller has yet to bring up to date, or returns "".
func Lagging(ctx context.Context, clients *kube.Clients, runs func(controller string) bool) (string, error) {
	r, apps := &reader{ctx: ctx, clients: clients}, clients.AppsV1()
	pods := sync.OnceValue(func() []corev1.Pod { return list(r, clients.CoreV1().Pods("").List).Items })
	counts := sync.OnceValue(func() map[types.UID]podCount { return countPods(pods()) })
	sets := sync.OnceValue(func() []appsv1.ReplicaSet { return list(r, apps.ReplicaSets("").List).Items })
	for _, check := range []struct {
		controller string
		find       func() string
	}{
		{jobs, func() string {
			return first(list(r, clients.BatchV1().Jobs("").List).Items, func(j *batchv1.Job) bool { return jobLags(j, counts()[j.UID]) })
		}},
		{replicaSets, func() string {
			return first(sets(), func(s *appsv1.ReplicaSet) bool { return replicaSetLags(s, counts()[s.UID]) })
		}},
		{deployments, func() string {
			return first(list(r, apps.Deployments("").List).Items, func(d *appsv1.Deployment) bool { return deploymentLags(d, sets()) })
		}},
		{statefulSets, func() string {
			return first(list(r, apps.StatefulSets("").List).Items, func(s *appsv1.StatefulSet) bool { return statefulSetLags(s, counts()[s.UID]) })
		}},
		{daemonSets, func() string {
			return first(list(r, apps.DaemonSets("").List).Items, func(s *appsv1.DaemonSet) bool { return daemonSetLags(s, counts()[s.UID]) })
		}},
		{disruptionBudgets, func() string {
			return first(list(r, clients.PolicyV1().PodDisruptionBudgets("").List).Items, func(b *policyv1.PodDisruptionBudget) bool { return b.Status.ObservedGeneration < b.Generation })
		}},
		{endpointSlices, func() string { return r.laggingService(pods) }},
		{volumeBinder, r.laggingVolume},
	} {
		if !runs(check.controller) {
			continue
		}
		if name := check.find(); name != "" || r.err != nil {
			return fmt.Sprintf("%s has yet to act on %s", check.controller, name), r.err
		}
	}
	return "", nil
}
