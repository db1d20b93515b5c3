package nodesim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/control/podlife"
	"github.com/steadyenv/steadyenv/internal/host/ports"
)

// simulatedAnnotation marks the nodes and the storage class that are ours to look after.
const simulatedAnnotation = "steadyenv.io/simulated"

// parallelWrites bounds the requests that one call has in flight.
const parallelWrites = 16

// Node has the fields of the public type of that name.
type Node struct {
	Name     string
	Labels   map[string]string
	Taints   []corev1.Taint
	Capacity corev1.ResourceList
}

// declaredFeatures are those for which the scheduler or admission asks a node, from Kubernetes 1.35 on. They must be sorted.
var declaredFeatures = []string{
	"InPlacePodLevelResourcesVerticalScaling", "InPlacePodVerticalScalingInitContainers", "InPlacePodVerticalScalingMemoryBackedVolumes",
	"RestartAllContainersOnContainerExits", "UserNamespacesHostNetworkSupport", "VolumeBindMountOptions",
}

// AddNodes returns when the nodes are ready. If one is refused, none is added.
func (s *Simulator) AddNodes(ctx context.Context, nodes []Node) error {
	var added sync.Map
	// One node's failure cancels no other request, so that every node that gets stored is known and can be removed.
	err := catch.Each(ctx, parallelWrites, nodes, func(_ context.Context, n Node) error {
		if _, err := s.clients.CoreV1().Nodes().Create(ctx, s.describe(n), metav1.CreateOptions{}); err != nil {
			return err
		}
		added.Store(n.Name, nil)
		s.nodeNames.Store(n.Name, nil)
		// Admission taints each new node as not ready.
		return s.setNodeReady(ctx, n.Name, true)
	})
	if err != nil {
		cleanup, cancel := kube.CleanupContext(ctx)
		defer cancel()
		for name := range added.Range {
			err = errors.Join(err, s.removeNode(cleanup, name.(string)))
		}
	}
	return err
}

func (s *Simulator) describe(n Node) *corev1.Node {
	nodeLabels := map[string]string{corev1.LabelHostname: n.Name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64"}
	capacity := corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("64"), corev1.ResourceMemory: resource.MustParse("256Gi"),
		corev1.ResourceEphemeralStorage: resource.MustParse("1Ti"), corev1.ResourcePods: resource.MustParse("110"),
	}
	maps.Copy(nodeLabels, n.Labels)
	maps.Copy(capacity, n.Capacity)
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.Name, Labels: nodeLabels, Annotations: s.mark()},
		Spec:       corev1.NodeSpec{Taints: n.Taints},
		Status: corev1.NodeStatus{
			Capacity: capacity, Allocatable: capacity, DeclaredFeatures: declaredFeatures,
			// The API server sends logs and exec to the host name.
			Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: s.nodeAddresses.next()}, {Type: corev1.NodeHostName, Address: ports.Loopback}},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: int32(s.server.Port)}},
			NodeInfo: corev1.NodeSystemInfo{
				KubeletVersion: "v" + s.version.String(), ContainerRuntimeVersion: "simulated://1",
				OperatingSystem: nodeLabels[corev1.LabelOSStable], Architecture: nodeLabels[corev1.LabelArchStable],
			},
		},
	}
	now := metav1.Now()
	for _, pressure := range []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure} {
		node.Status.Conditions = append(node.Status.Conditions,
			corev1.NodeCondition{Type: pressure, Status: corev1.ConditionFalse, Reason: "KubeletHasNo" + string(pressure), LastHeartbeatTime: now, LastTransitionTime: now})
	}
	node.Status.Conditions = append(node.Status.Conditions, readyCondition(true))
	return node
}

// mark returns the annotations of this kubelet's objects. They have its port, which tells them from another kubelet's.
func (s *Simulator) mark() map[string]string {
	return map[string]string{simulatedAnnotation: strconv.Itoa(s.server.Port)}
}

func (s *Simulator) made(object metav1.Object) bool {
	return object.GetAnnotations()[simulatedAnnotation] == s.mark()[simulatedAnnotation]
}

func readyCondition(ready bool) corev1.NodeCondition {
	now := metav1.Now()
	c := corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady", LastHeartbeatTime: now, LastTransitionTime: now}
	if !ready {
		c.Status, c.Reason = corev1.ConditionFalse, "KubeletNotReady"
	}
	return c
}

func isSimulated(node *corev1.Node) bool {
	return metav1.HasAnnotation(node.ObjectMeta, simulatedAnnotation)
}

func (s *Simulator) simulatedNode(ctx context.Context, name string) (*corev1.Node, error) {
	node, err := s.clients.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err == nil && !isSimulated(node) {
		return nil, fmt.Errorf("node %s is not simulated, since the kubelet did not add it", name)
	}
	return node, err
}

// SetNodeReady returns when the node's pods have their new status too.
func (s *Simulator) SetNodeReady(ctx context.Context, name string, ready bool) error {
	if err := s.setNodeReady(ctx, name, ready); err != nil {
		return err
	}
	return s.updatePods(ctx, "", onNode(name))
}

func (s *Simulator) setNodeReady(ctx context.Context, name string, ready bool) error {
	api := s.clients.CoreV1().Nodes()
	return kube.UntilNoConflict(ctx, func() error {
		node, err := s.simulatedNode(ctx, name)
		if err == nil && podlife.NodeIsReady(node) != ready {
			others := slices.DeleteFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
			node.Status.Conditions = append(others, readyCondition(ready))
			node, err = api.UpdateStatus(ctx, node, metav1.UpdateOptions{})
		}
		if err != nil {
			return err
		}
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeNotReady })
		if !ready {
			node.Spec.Taints = append(node.Spec.Taints,
				corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule},
				corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoExecute, TimeAdded: ptr.To(metav1.Now())})
		}
		_, err = api.Update(ctx, node, metav1.UpdateOptions{})
		return err
	})
}

// nodeChore keeps the taint of a cordoned node, in place of the node lifecycle controller, which would want heartbeats.
func (s *Simulator) nodeChore(node *corev1.Node) chore {
	isCordon := func(t corev1.Taint) bool {
		return t.Key == corev1.TaintNodeUnschedulable && t.Effect == corev1.TaintEffectNoSchedule
	}
	if !isSimulated(node) || node.Spec.Unschedulable == slices.ContainsFunc(node.Spec.Taints, isCordon) {
		return chore{}
	}
	return chore{atOnce: true, do: func(ctx context.Context) error {
		node := node.DeepCopy()
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isCordon)
		if node.Spec.Unschedulable {
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule, TimeAdded: ptr.To(metav1.Now())})
		}
		_, err := s.clients.CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{})
		return err
	}}
}

// RemoveNode deletes a simulated node and its pods.
func (s *Simulator) RemoveNode(ctx context.Context, name string) error {
	if _, err := s.simulatedNode(ctx, name); err != nil {
		return err
	}
	return s.removeNode(ctx, name)
}

func (s *Simulator) removeNode(ctx context.Context, name string) error {
	if err := s.clients.CoreV1().Nodes().Delete(ctx, name, metav1.DeleteOptions{}); client.IgnoreNotFound(err) != nil {
		return err
	}
	return s.updatePods(ctx, "", onNode(name))
}

func (s *Simulator) removeOwnNodes(ctx context.Context) error {
	nodes, err := s.clients.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	own := slices.DeleteFunc(nodes.Items, func(node corev1.Node) bool { return !s.made(&node) })
	return catch.Each(ctx, parallelWrites, own, func(ctx context.Context, node corev1.Node) error { return s.removeNode(ctx, node.Name) })
}

func onNode(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", name).String()}
}
