package await

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/hooklist"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/podlife"
)

// DeploymentOptions tune [Deployment].
type DeploymentOptions struct {
	// StableFor is how long all must stay well; 5 s by default.
	StableFor time.Duration
	// Timeout is 5 minutes by default, or the context's deadline.
	Timeout time.Duration
	// Services names the Services that must route to every pod. By default
	// they are those whose selector fits the pods.
	Services []string
}

// Deployment returns when a Deployment has been fully available for a time:
// its current generation is rolled out, every pod is ready and in its Services'
// EndpointSlices, the webhooks and conversions behind those Services have CA
// bundles, and no container has restarted. A restart begins the time anew.
func Deployment(ctx context.Context, cfg *rest.Config, key client.ObjectKey, opts DeploymentOptions) error {
	if opts.StableFor < 0 || opts.Timeout < 0 {
		return fmt.Errorf("negative duration in %+v", opts)
	}
	if opts.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = poll.Within(ctx, opts.Timeout)
		defer cancel()
	}
	stableFor := cmp.Or(opts.StableFor, 5*time.Second)
	return run(ctx, cfg, "deployment "+key.String(), 5*time.Minute, func(ctx context.Context, c *kube.Clients) error {
		check := rollout{clients: c, crds: crdstate.NewIndex(c), key: key, services: opts.Services}
		var since time.Time
		var stable string
		return poll.Until(ctx, func(ctx context.Context) error {
			began := time.Now()
			pods, generation, err := check.once(ctx)
			now := fmt.Sprint(generation, identify(pods))
			if err != nil || now != stable {
				since, stable = time.Now(), now
			}
			if err != nil {
				stable = ""
			} else if began.Sub(since) >= stableFor {
				return nil
			} else {
				err = fmt.Errorf("it has stayed ready for only %s of %s", time.Since(since).Round(time.Millisecond), stableFor)
			}
			return kube.FinalIfRefused(fmt.Errorf("%w%s", err, describePods(pods)))
		})
	})
}

type rollout struct {
	clients  *kube.Clients
	crds     *crdstate.Index
	key      client.ObjectKey
	services []string
}

func (r rollout) once(ctx context.Context) (pods []corev1.Pod, generation int64, err error) {
	d, err := r.clients.AppsV1().Deployments(r.key.Namespace).Get(ctx, r.key.Name, metav1.GetOptions{})
	if err != nil {
		return nil, 0, err
	}
	selector, err := metav1.LabelSelectorAsSelector(d.Spec.Selector)
	if err != nil {
		return nil, 0, err
	}
	list, err := r.clients.CoreV1().Pods(d.Namespace).List(ctx, metav1.ListOptions{LabelSelector: selector.String()})
	if err != nil {
		return nil, 0, err
	}
	pods = slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil || podlife.HasEnded(&pod) })
	if err = rolledOut(d, pods); err == nil {
		err = r.reachable(ctx, d, pods)
	}
	return pods, d.Generation, err
}

func rolledOut(d *appsv1.Deployment, pods []corev1.Pod) error {
	want, s := ptr.Deref(d.Spec.Replicas, 1), d.Status
	switch {
	case s.ObservedGeneration < d.Generation:
		return fmt.Errorf("its status is of generation %d, not %d", s.ObservedGeneration, d.Generation)
	case s.Replicas != want || s.UpdatedReplicas != want || s.ReadyReplicas != want || s.AvailableReplicas != want:
		return fmt.Errorf("of %d replicas %d exist, %d are updated, %d ready and %d available",
			want, s.Replicas, s.UpdatedReplicas, s.ReadyReplicas, s.AvailableReplicas)
	case len(pods) < int(want):
		return fmt.Errorf("only %d of its %d pods exist", len(pods), want)
	case slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return !isReady(pod) }):
		return errors.New("a pod is not ready")
	}
	return nil
}

func isReady(pod corev1.Pod) bool {
	return podlife.Holds(&pod, corev1.PodReady) &&
		!slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
			return c.State.Terminated != nil || c.State.Waiting != nil
		})
}

func containers(pod corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

// identify changes whenever a pod is replaced, restarts or flaps, even between two looks.
func identify(pods []corev1.Pod) string {
	var id strings.Builder
	for _, pod := range pods {
		fmt.Fprint(&id, pod.UID, cmp.Or(podlife.Condition(&pod, corev1.PodReady), &corev1.PodCondition{}).LastTransitionTime)
		for _, c := range containers(pod) {
			fmt.Fprint(&id, " ", c.RestartCount)
		}
	}
	return id.String()
}

func describePods(pods []corev1.Pod) string {
	var text strings.Builder
	for _, pod := range pods {
		fmt.Fprintf(&text, "\n  pod %s: ready=%t", pod.Name, isReady(pod))
		for _, c := range containers(pod) {
			fmt.Fprintf(&text, "; container %s: %d restarts", c.Name, c.RestartCount)
			if waiting := c.State.Waiting; waiting != nil {
				fmt.Fprintf(&text, ", waiting: %s", waiting.Reason)
			}
			if last := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated); last != nil {
				fmt.Fprintf(&text, ", last termination: exit code %d (%s) %s", last.ExitCode, last.Reason, strings.TrimSpace(last.Message))
			}
		}
	}
	return text.String()
}

// reachable checks the way from the API server to the pods.
func (r rollout) reachable(ctx context.Context, d *appsv1.Deployment, pods []corev1.Pod) error {
	services := r.services
	if services == nil {
		list, err := r.clients.CoreV1().Services(d.Namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, s := range list.Items {
			// These get no endpoints, whatever their selector says.
			if s.Spec.Type != corev1.ServiceTypeExternalName && s.DeletionTimestamp == nil && len(s.Spec.Selector) > 0 && labels.SelectorFromSet(s.Spec.Selector).Matches(labels.Set(d.Spec.Template.Labels)) {
				services = append(services, s.Name)
			}
		}
	}
	for _, service := range services {
		if err := r.routes(ctx, service, pods); err != nil {
			return err
		}
	}
	if len(services) == 0 {
		return nil
	}
	hooks, err := hooklist.All(ctx, r.clients, r.crds)
	for _, hook := range hooks {
		if s := hook.Config.Service; s != nil && s.Namespace == d.Namespace && slices.Contains(services, s.Name) && len(hook.Config.CABundle) == 0 {
			return fmt.Errorf("%s has no caBundle yet", hook.What)
		}
	}
	return err
}

func (r rollout) routes(ctx context.Context, service string, pods []corev1.Pod) error {
	list, err := r.clients.DiscoveryV1().EndpointSlices(r.key.Namespace).List(ctx, metav1.ListOptions{
		LabelSelector: labels.Set{discoveryv1.LabelServiceName: service}.String(),
	})
	if err != nil {
		return err
	}
	var ready []discoveryv1.Endpoint
	for _, slice := range list.Items {
		ready = append(ready, slices.DeleteFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool { return !ptr.Deref(e.Conditions.Ready, true) })...)
	}
	for _, pod := range pods {
		if !slices.ContainsFunc(ready, func(e discoveryv1.Endpoint) bool {
			return e.TargetRef != nil && e.TargetRef.Name == pod.Name || slices.Contains(e.Addresses, pod.Status.PodIP)
		}) {
			return fmt.Errorf("pod %s is not a ready endpoint in the EndpointSlices of Service %s", pod.Name, service)
		}
	}
	return nil
}
