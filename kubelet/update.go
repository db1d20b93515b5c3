package kubelet

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/base/catch"
)

// newStep works on a copy of the pod. The caller holds the rules for reading.
func (k *Kubelet) newStep(pod *corev1.Pod, node *corev1.Node) step {
	s := step{pod: pod.DeepCopy(), node: node, orders: k.rules.ordersFor(pod), now: metav1.Now().Rfc3339Copy(), newAddress: k.podAddresses.next}
	if !k.dropsGeneration.Load() {
		s.generation = pod.Generation
	}
	return s
}

// runsHere reports whether a pod is the kubelet's to look after. node is nil if there is none of that name.
func (k *Kubelet) runsHere(pod *corev1.Pod, node *corev1.Node) bool {
	if node != nil {
		return isSimulated(node)
	}
	// A scheduler may bind a pod just before the node goes, or just after.
	_, wasOurs := k.nodeNames.Load(pod.Spec.NodeName)
	return hasSimulatedHost(pod) || wasOurs && (step{pod: pod}).condition(corev1.PodScheduled) != nil
}

// write stores one change of a pod's status, or deletes a pod that is done.
// It returns the stored pod, or nil if there was nothing to change.
func (k *Kubelet) write(ctx context.Context, pod *corev1.Pod, node *corev1.Node, change func(step)) (*corev1.Pod, error) {
	k.rules.RLock()
	defer k.rules.RUnlock()
	api, s := k.clients.CoreV1().Pods(pod.Namespace), k.newStep(pod, node)
	if s.deletesPod() {
		return nil, api.Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: ptr.To[int64](0), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))})
	}
	if change(s); equality.Semantic.DeepEqual(s.pod.Status, pod.Status) {
		return nil, nil
	}
	stored, err := api.UpdateStatus(ctx, s.pod, metav1.UpdateOptions{FieldManager: "kubelet"})
	if err != nil {
		return nil, err
	}
	if stored.Status.ObservedGeneration < s.pod.Status.ObservedGeneration {
		k.dropsGeneration.Store(true)
	} else if stored.ResourceVersion == pod.ResourceVersion {
		return nil, fmt.Errorf("the status of pod %s/%s was not stored as it was sent; does a webhook undo it?", pod.Namespace, pod.Name)
	}
	return stored, nil
}

// advancePod writes until the pod is at rest.
func (k *Kubelet) advancePod(ctx context.Context, pod *corev1.Pod, node *corev1.Node) (err error) {
	for pod != nil && k.runsHere(pod, node) {
		pod, err = k.write(ctx, pod, node, step.advance)
	}
	return client.IgnoreNotFound(err)
}

// read returns a pod as it is now, and its node or nil.
func (k *Kubelet) read(ctx context.Context, key client.ObjectKey) (*corev1.Pod, *corev1.Node, error) {
	pod, err := k.clients.CoreV1().Pods(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
	if err != nil || pod.Spec.NodeName == "" {
		return pod, nil, err
	}
	node, err := k.clients.CoreV1().Nodes().Get(ctx, pod.Spec.NodeName, metav1.GetOptions{})
	if err != nil {
		return pod, nil, client.IgnoreNotFound(err)
	}
	return pod, node, nil
}

// updatePod brings a pod to rest without relying on any cache.
func (k *Kubelet) updatePod(ctx context.Context, key client.ObjectKey) error {
	return untilNoConflict(ctx, func() error {
		pod, node, err := k.read(ctx, key)
		if err != nil {
			return client.IgnoreNotFound(err)
		}
		return k.advancePod(ctx, pod, node)
	})
}

func (k *Kubelet) updatePods(ctx context.Context, namespace string, which metav1.ListOptions) error {
	due, err := k.podsDue(ctx, namespace, which)
	if err != nil {
		return err
	}
	return catch.Each(ctx, parallelWrites, due, k.updatePod)
}

// podsDue returns the pods that are not at rest.
func (k *Kubelet) podsDue(ctx context.Context, namespace string, which metav1.ListOptions) (due []client.ObjectKey, err error) {
	pods, err := k.clients.CoreV1().Pods(namespace).List(ctx, which)
	if err != nil || len(pods.Items) == 0 {
		return nil, err
	}
	nodes, err := k.clients.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	byName := map[string]*corev1.Node{}
	for i, node := range nodes.Items {
		byName[node.Name] = &nodes.Items[i]
	}
	k.rules.RLock()
	defer k.rules.RUnlock()
	for _, pod := range pods.Items {
		node := byName[pod.Spec.NodeName]
		if !k.runsHere(&pod, node) {
			continue
		}
		s := k.newStep(&pod, node)
		s.newAddress = podNetwork.Addr().String // nothing is stored, so no address is used up
		if s.advance(); s.deletesPod() || !equality.Semantic.DeepEqual(s.pod.Status, pod.Status) {
			due = append(due, client.ObjectKeyFromObject(&pod))
		}
	}
	return due, nil
}

// Pending describes one thing that the kubelet has yet to do, or returns "" if it is idle.
func (k *Kubelet) Pending(ctx context.Context) (what string, err error) {
	err = k.do(ctx, "looking for the kubelet's work", func(ctx context.Context) error {
		due, err := k.podsDue(ctx, "", metav1.ListOptions{})
		if len(due) > 0 {
			what = "the kubelet has yet to update pod " + due[0].String()
		} else if err == nil {
			what, err = k.storageDue(ctx)
		}
		if failure := k.lastFailure.Load(); what != "" && failure != nil {
			what += fmt.Sprintf(" (its last error: %v)", *failure)
		}
		return err
	})
	return what, err
}
