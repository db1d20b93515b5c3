package nodesim

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/control/podlife"
)

// surroundings answers one step's questions from the server, since a cache
// could miss a Secret that was created just before the pod. It keeps the first error.
type surroundings struct {
	planner
	pod   *corev1.Pod
	known map[string]*unstructured.Unstructured // by kind and name; nil for an object that does not exist
	err   error
}

func (s *surroundings) Keys(kind podlife.Kind, name string) (keys []string, exists bool) {
	if name == "" || len(rest.IsValidPathSegmentName(name)) > 0 {
		return nil, false // a pod can refer to a name that no object can have
	}
	key := string(kind) + "/" + name
	object, asked := s.known[key]
	if !asked {
		var err error
		resource := corev1.Resource(strings.TrimPrefix(string(kind), "bound ") + "s")
		s.reads(resource)
		object, err = s.clients.Dynamic.Resource(resource.WithVersion("v1")).Namespace(s.pod.Namespace).Get(s.ctx, name, metav1.GetOptions{})
		s.known[key], s.err = object, cmp.Or(s.err, client.IgnoreNotFound(err))
	}
	if object == nil {
		return nil, false
	}
	for _, field := range []string{"data", "binaryData"} {
		data, _ := object.Object[field].(map[string]any)
		keys = slices.AppendSeq(keys, maps.Keys(data))
	}
	phase, _, _ := unstructured.NestedString(object.Object, "status", "phase")
	return keys, kind != podlife.BoundClaim || phase == string(corev1.ClaimBound)
}

func (s *surroundings) PodsOnNode() []corev1.Pod {
	options := s.reads(corev1.Resource("pods"))
	options.FieldSelector = onNode(s.pod.Spec.NodeName).FieldSelector
	pods, err := s.clients.CoreV1().Pods("").List(s.ctx, options)
	s.err = cmp.Or(s.err, err)
	return pods.Items
}

// NewAddress returns a placeholder, so that a step that is never stored uses up no address. fillInAddress replaces it.
func (s *surroundings) NewAddress() string { return podNetwork.Addr().String() }

func (s *surroundings) fillInAddress(status *corev1.PodStatus) {
	if status.PodIP == s.NewAddress() {
		status.PodIP = s.podAddresses.next()
		status.PodIPs = []corev1.PodIP{{IP: status.PodIP}}
	}
}
