// Package workloads tells from a cluster's objects that one of Kubernetes' own
// controllers has work left. They batch events and back off after errors, so
// a short silence does not show that they have finished.
package workloads

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"reflect"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/control/podlife"
	"github.com/steadyenv/steadyenv/internal/control/running"
)

// Controllers are kube-controller-manager's names of those that a cluster with nodes runs beside the common ones.
var Controllers = []string{
	deployments, replicaSets, statefulSets, daemonSets, jobs, endpointSlices, volumeBinder, disruptionBudgets, taintEviction, RootCAPublisher,
	"cronjob-controller", "replicationcontroller-controller", "ttl-after-finished-controller", endpoints,
	"ephemeral-volume-controller", "serviceaccount-token-controller", "resourceclaim-controller",
}

// EndpointControllers are those among them that list the pods of each Service. They make half of the requests of a rollout.
var EndpointControllers = []string{endpoints, endpointSlices}

// RootCAPublisher puts the ConfigMap kube-root-ca.crt into each namespace.
const RootCAPublisher = "root-ca-certificate-publisher-controller"

const (
	deployments       = "deployment-controller"
	replicaSets       = "replicaset-controller"
	statefulSets      = "statefulset-controller"
	daemonSets        = "daemonset-controller"
	jobs              = "job-controller"
	endpoints         = "endpoints-controller"
	endpointSlices    = "endpointslice-controller"
	volumeBinder      = "persistentvolume-binder-controller"
	disruptionBudgets = "disruption-controller"
	taintEviction     = "taint-eviction-controller"
	autoscalers       = "horizontal-pod-autoscaler-controller"
)

// SyncPeriod is how often the volume controller and the autoscaler are to look at all their objects.
const SyncPeriod = time.Second

// How long a controller may take to react to a change.
const (
	prompt = SyncPeriod + 250*time.Millisecond
	// The Job and EndpointSlice controllers take a second, and more after a conflict.
	batched = 2500 * time.Millisecond
)

// lag says whether an object is behind.
type lag int

const (
	upToDate lag = iota
	// perhaps means that the controller may have a reason to leave it so, which we cannot see.
	perhaps
	certainly
)

func (l lag) when(condition bool) lag {
	if condition {
		return l
	}
	return upToDate
}

// reader lists objects, and keeps the tasks that it finds and the first error.
type reader struct {
	ctx     context.Context
	clients *kube.Clients
	reads   running.Reads
	runs    func(controller string) bool
	tasks   []running.Task
	err     error
}

// source is the objects of one resource. They are listed at the first use.
type source[T any] struct {
	resource schema.GroupResource
	kind     string
	items    func() []T
}

func sourceOf[T any, L runtime.Object](r *reader, resource schema.GroupResource, list func(context.Context, metav1.ListOptions) (L, error)) source[T] {
	return source[T]{resource, reflect.TypeFor[T]().Name(), sync.OnceValue(func() []T {
		all, err := list(r.ctx, r.reads(resource))
		if err != nil {
			r.err = cmp.Or(r.err, client.IgnoreNotFound(err)) // its API group may be turned off
			return nil
		}
		items, _ := meta.GetItemsPtr(all) // every list has items
		return *items.(*[]T)
	})}
}

// find adds a task for each object that lags, if its controller runs.
func find[T any, P interface {
	*T
	metav1.Object
}](r *reader, controller string, reaction time.Duration, from source[T], lags func(P) lag) {
	if !r.runs(controller) {
		return
	}
	for i := range from.items() {
		object := P(&from.items()[i])
		if object.GetDeletionTimestamp() != nil {
			continue
		}
		if lag := lags(object); lag != upToDate {
			task := running.Task{
				What:    fmt.Sprintf("%s has yet to act on %s %s", controller, from.kind, path.Join(object.GetNamespace(), object.GetName())),
				Certain: lag == certainly, Reaction: reaction,
			}
			// These two controllers act only on their own timers, so there is no object whose change would wake them.
			if controller != autoscalers && controller != taintEviction {
				task.Subject = &running.Subject{Resource: from.resource, Kind: from.kind, Namespace: object.GetNamespace(), Name: object.GetName()}
			}
			r.tasks = append(r.tasks, task)
		}
	}
}

// Tasks returns what the controllers that run have yet to do.
func Tasks(ctx context.Context, clients *kube.Clients, reads running.Reads, runs func(controller string) bool) ([]running.Task, error) {
	r, core, apps := &reader{ctx: ctx, clients: clients, reads: reads, runs: runs}, clients.CoreV1(), clients.AppsV1()
	pods := sourceOf[corev1.Pod](r, corev1.Resource("pods"), core.Pods("").List)
	counts := sync.OnceValue(func() map[types.UID]podCount { return countPods(pods.items()) })
	sets := sourceOf[appsv1.ReplicaSet](r, appsv1.Resource("replicasets"), apps.ReplicaSets("").List)

	find(r, jobs, batched, sourceOf[batchv1.Job](r, batchv1.Resource("jobs"), clients.BatchV1().Jobs("").List),
		func(j *batchv1.Job) lag { return jobLag(j, counts()[j.UID]) })
	find(r, replicaSets, prompt, sets, func(s *appsv1.ReplicaSet) lag { return replicaSetLag(s, counts()[s.UID]) })
	find(r, deployments, prompt, sourceOf[appsv1.Deployment](r, appsv1.Resource("deployments"), apps.Deployments("").List),
		func(d *appsv1.Deployment) lag { return deploymentLag(d, sets.items()) })
	find(r, statefulSets, prompt, sourceOf[appsv1.StatefulSet](r, appsv1.Resource("statefulsets"), apps.StatefulSets("").List),
		func(s *appsv1.StatefulSet) lag { return statefulSetLag(s, counts()[s.UID]) })
	find(r, daemonSets, prompt, sourceOf[appsv1.DaemonSet](r, appsv1.Resource("daemonsets"), apps.DaemonSets("").List),
		func(s *appsv1.DaemonSet) lag { return daemonSetLag(s, counts()[s.UID]) })
	// A budget whose pods cannot be counted keeps its old generation.
	find(r, disruptionBudgets, prompt, sourceOf[policyv1.PodDisruptionBudget](r, policyv1.Resource("poddisruptionbudgets"), clients.PolicyV1().PodDisruptionBudgets("").List),
		func(b *policyv1.PodDisruptionBudget) lag {
			return perhaps.when(b.Status.ObservedGeneration < b.Generation)
		})
	// The autoscaler acts only at its period, so each change may give it work.
	find(r, autoscalers, prompt, sourceOf[autoscalingv2.HorizontalPodAutoscaler](r, autoscalingv2.Resource("horizontalpodautoscalers"), clients.AutoscalingV2().HorizontalPodAutoscalers("").List),
		func(a *autoscalingv2.HorizontalPodAutoscaler) lag {
			return max(perhaps, certainly.when(len(a.Status.Conditions) == 0))
		})

	nodes := sourceOf[corev1.Node](r, corev1.Resource("nodes"), core.Nodes().List)
	tainted := sync.OnceValue(func() []corev1.Node {
		return slices.DeleteFunc(nodes.items(), func(n corev1.Node) bool { return len(n.Spec.Taints) == 0 })
	})
	find(r, taintEviction, prompt, pods, func(pod *corev1.Pod) lag {
		return perhaps.when(slices.ContainsFunc(tainted(), func(n corev1.Node) bool { return n.Name == pod.Spec.NodeName && podlife.MustLeave(pod, &n) }))
	})
	r.findServices(pods)
	r.findStorage()
	return r.tasks, r.err
}
