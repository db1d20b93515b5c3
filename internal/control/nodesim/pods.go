package nodesim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/podlife"
)

// taintControllerWorks is the oldest version whose taint controller is known to find a node's
// pods. Older ones rely on an index of the node lifecycle controller's, which does not run.
var taintControllerWorks = version.MajorMinor(1, 34)

// looksAfter reports whether a pod is the simulator's. node is nil if there is none of that name.
func (s *Simulator) looksAfter(pod *corev1.Pod, node *corev1.Node) bool {
	if node != nil {
		return isSimulated(node)
	}
	// The simulator also stands in for the pod garbage collector, which looks only every 20 s.
	if pod.Spec.NodeName == "" {
		return pod.DeletionTimestamp != nil
	}
	// The node is gone. A scheduler may have bound the pod to it just before that or just after, and the pod then has no host address.
	_, wasOurs := s.nodeNames.Load(pod.Spec.NodeName)
	return isIn(nodeNetwork, pod.Status.HostIP) || wasOurs && podlife.Condition(pod, corev1.PodScheduled) != nil
}

// podChore stores one change of a pod's status, or deletes a pod that is done. The caller holds the rules for reading.
func (p planner) podChore(pod *corev1.Pod, node *corev1.Node, change func(*podlife.Step)) (c chore, err error) {
	ours := p.looksAfter(pod, node)
	orders := p.rules.ordersFor(pod, ours)
	if !ours {
		return c, nil
	}
	around := &surroundings{planner: p, pod: pod, known: map[string]*unstructured.Unstructured{}}
	step := &podlife.Step{Pod: pod.DeepCopy(), Node: node, Orders: orders, Now: metav1.Now().Rfc3339Copy(), Surroundings: around}
	step.EnforcesTaints = p.version.LessThan(taintControllerWorks)
	c.atOnce = node == nil
	if step.DeletesPod() {
		c.do = func(ctx context.Context) error { return p.deletePod(ctx, pod, ptr.To[int64](0)) }
		return c, nil
	}
	change(step)
	p.dropped.Clear(&step.Pod.Status)
	if around.err != nil {
		return c, around.err
	}
	if !equality.Semantic.DeepEqual(step.Pod.Status, pod.Status) {
		c.do = func(ctx context.Context) error {
			around.fillInAddress(&step.Pod.Status)
			return client.IgnoreNotFound(p.storeStatus(ctx, step))
		}
	} else if step.Expelled {
		c.do = func(ctx context.Context) error { return p.deletePod(ctx, pod, nil) }
	}
	deadline, running := podlife.Deadline(step.Pod)
	if step.Blocked {
		c.again = blockedPause
	} else if running {
		c.again = time.Until(deadline)
	}
	return c, nil
}

// binding puts a pod on the first node.
func (s *Simulator) binding(pod *corev1.Pod) chore {
	binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID}, Target: corev1.ObjectReference{Kind: "Node", Name: nodeName(0)}}
	return chore{atOnce: true, do: func(ctx context.Context) error {
		return client.IgnoreNotFound(s.clients.CoreV1().Pods(pod.Namespace).Bind(ctx, binding, metav1.CreateOptions{}))
	}}
}

// deletePod deletes a pod, with the pod's own grace period if graceSeconds is nil.
func (s *Simulator) deletePod(ctx context.Context, pod *corev1.Pod, graceSeconds *int64) error {
	options := metav1.DeleteOptions{GracePeriodSeconds: graceSeconds, Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
	return client.IgnoreNotFound(s.clients.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, options))
}

func (s *Simulator) storeStatus(ctx context.Context, step *podlife.Step) error {
	sent := step.Pod
	stored, err := s.clients.CoreV1().Pods(sent.Namespace).UpdateStatus(ctx, sent, metav1.UpdateOptions{FieldManager: "kubelet"})
	if err != nil {
		return err
	}
	s.dropped.Learn(&sent.Status, &stored.Status)
	s.dropped.Clear(&sent.Status)
	if stored.ResourceVersion == sent.ResourceVersion && !equality.Semantic.DeepEqual(sent.Status, stored.Status) {
		return fmt.Errorf("the status of pod %s was not stored as it was sent; does a webhook undo it?", keyOf(sent))
	}
	for _, warning := range step.Warnings {
		s.warn(ctx, referenceTo("Pod", sent), warning)
	}
	return nil
}

// node reads a node from the server, and returns nil if it does not exist.
func (p planner) node(name string) (*corev1.Node, error) {
	if name == "" {
		return nil, nil
	}
	node, err := p.clients.CoreV1().Nodes().Get(p.ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return node, nil
}

// pod reads a pod and its node from the server.
func (p planner) pod(key client.ObjectKey) (*corev1.Pod, *corev1.Node, error) {
	pod, err := p.clients.CoreV1().Pods(key.Namespace).Get(p.ctx, key.Name, metav1.GetOptions{})
	if err != nil {
		return nil, nil, err
	}
	node, err := p.node(pod.Spec.NodeName)
	return pod, node, err
}

// updatePod does a pod's chores until it has none left. It reads from the server, and not from a cache.
func (s *Simulator) updatePod(ctx context.Context, key client.ObjectKey) error {
	return kube.UntilNoConflict(ctx, func() error {
		for {
			done, err := s.perform(ctx, func(p planner) (chore, error) {
				pod, node, err := p.pod(key)
				if err != nil {
					return chore{}, client.IgnoreNotFound(err)
				}
				return p.podChore(pod, node, (*podlife.Step).Advance)
			})
			if err != nil || done.do == nil {
				return err
			}
		}
	})
}

func (s *Simulator) updatePods(ctx context.Context, namespace string, which metav1.ListOptions) error {
	due, err := s.podsDue(ctx, namespace, which)
	if err != nil {
		return err
	}
	return catch.Each(ctx, parallelWrites, due, s.updatePod)
}

// podsDue returns the pods that have a chore.
func (s *Simulator) podsDue(ctx context.Context, namespace string, which metav1.ListOptions) (due []client.ObjectKey, err error) {
	pods, err := s.clients.CoreV1().Pods(namespace).List(ctx, which)
	if err != nil || len(pods.Items) == 0 {
		return nil, err
	}
	nodes, err := s.clients.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	byName := map[string]*corev1.Node{}
	for i, node := range nodes.Items {
		byName[node.Name] = &nodes.Items[i]
	}
	s.rules.RLock()
	defer s.rules.RUnlock()
	for _, pod := range pods.Items {
		c, err := planner{s, ctx, plainReads}.podChore(&pod, byName[pod.Spec.NodeName], (*podlife.Step).Advance)
		if err != nil {
			return nil, err
		}
		if c.do != nil {
			due = append(due, client.ObjectKeyFromObject(&pod))
		}
	}
	return due, nil
}

// Change stores one change to a pod that has a running container, and then all that follows from it.
func (s *Simulator) Change(ctx context.Context, key client.ObjectKey, change func(*podlife.Step) error) error {
	err := kube.UntilNoConflict(ctx, func() error {
		pod, node, err := s.runningPod(ctx, key)
		if err != nil {
			return err
		}
		_, err = s.perform(ctx, func(p planner) (chore, error) {
			var refusal error
			c, err := p.podChore(pod, node, func(step *podlife.Step) { refusal = change(step) })
			c.atOnce = true
			return c, errors.Join(err, refusal)
		})
		return err
	})
	if err != nil {
		return err
	}
	return s.updatePod(ctx, key)
}

// runningPod waits for the scheduler's verdict, and says why if the pod then does not run.
func (s *Simulator) runningPod(ctx context.Context, key client.ObjectKey) (pod *corev1.Pod, node *corev1.Node, err error) {
	p := planner{s, ctx, plainReads}
	err = poll.Until(ctx, func(context.Context) (err error) {
		pod, node, err = p.pod(key)
		if err != nil || pod.Spec.NodeName != "" {
			return poll.Final(err)
		}
		if verdict := podlife.Condition(pod, corev1.PodScheduled); verdict != nil {
			return poll.Final(fmt.Errorf("it has not been scheduled: %s", verdict.Message))
		}
		return errors.New("it has not been scheduled")
	})
	if err == nil {
		err = s.updatePod(ctx, key)
	}
	if err == nil {
		pod, node, err = p.pod(key)
	}
	runs := func(c corev1.Container) bool {
		status := podlife.ContainerStatus(pod, c.Name)
		return status != nil && status.State.Running != nil
	}
	switch {
	case err != nil:
	case node == nil || !isSimulated(node):
		err = fmt.Errorf("its node %s is not simulated", pod.Spec.NodeName)
	case !podlife.NodeIsReady(node):
		err = fmt.Errorf("its node %s is not ready", node.Name)
	case pod.Status.Reason == podlife.InvalidAnnotation:
		err = errors.New(pod.Status.Message)
	case podlife.HasEnded(pod) || !podlife.HasContainer(pod, runs):
		err = fmt.Errorf("none of its containers is running; its phase is %s%s", pod.Status.Phase, whyWaiting(pod))
	}
	return pod, node, err
}

func whyWaiting(pod *corev1.Pod) string {
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if c.State.Waiting != nil && c.State.Waiting.Message != "" {
			return ": " + c.State.Waiting.Message
		}
	}
	return ""
}
