package nodesim

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/control/podlife"
)

// surroundings answers one step's questions from the server, since a cache
// could miss a Secret that was created just before the pod. It keeps the first error.
type surroundings struct {
	planner
	pod   *corev1.Pod
	known map[reference]content
	err   error
}

type reference struct {
	kind podlife.Kind
	name string
}

type content struct {
	keys   []string
	exists bool
}

func (s *surroundings) Keys(kind podlife.Kind, name string) (keys []string, exists bool) {
	found, asked := s.known[reference{kind, name}]
	if !asked {
		var err error
		found, err = s.read(kind, name)
		s.err = cmp.Or(s.err, client.IgnoreNotFound(err))
		if s.known == nil {
			s.known = map[reference]content{}
		}
		s.known[reference{kind, name}] = found
	}
	return found.keys, found.exists
}

func (s *surroundings) read(kind podlife.Kind, name string) (content, error) {
	api, namespace, get := s.clients.CoreV1(), s.pod.Namespace, metav1.GetOptions{}
	if name == "" || len(rest.IsValidPathSegmentName(name)) > 0 {
		return content{}, nil // a pod can name what no object can be called
	}
	switch kind {
	case podlife.Secret:
		s.reads(corev1.Resource("secrets"))
		secret, err := api.Secrets(namespace).Get(s.ctx, name, get)
		return content{slices.Collect(maps.Keys(secret.Data)), err == nil}, err
	case podlife.ConfigMap:
		s.reads(corev1.Resource("configmaps"))
		config, err := api.ConfigMaps(namespace).Get(s.ctx, name, get)
		return content{slices.AppendSeq(slices.Collect(maps.Keys(config.Data)), maps.Keys(config.BinaryData)), err == nil}, err
	case podlife.ServiceAccount:
		s.reads(corev1.Resource("serviceaccounts"))
		_, err := api.ServiceAccounts(namespace).Get(s.ctx, name, get)
		return content{exists: err == nil}, err
	default:
		s.reads(corev1.Resource("persistentvolumeclaims"))
		claim, err := api.PersistentVolumeClaims(namespace).Get(s.ctx, name, get)
		return content{exists: err == nil && claim.Status.Phase == corev1.ClaimBound}, err
	}
}

func (s *surroundings) PodsOnNode() []corev1.Pod {
	options := s.reads(corev1.Resource("pods"))
	options.FieldSelector = onNode(s.pod.Spec.NodeName).FieldSelector
	pods, err := s.clients.CoreV1().Pods("").List(s.ctx, options)
	s.err = cmp.Or(s.err, err)
	return pods.Items
}

// NewAddress returns a stand-in, so that a step that is never stored uses up no address.
func (s *surroundings) NewAddress() string { return podNetwork.Addr().String() }

func (s *surroundings) fillInAddress(status *corev1.PodStatus) {
	if status.PodIP == s.NewAddress() {
		status.PodIP = s.podAddresses.next()
		status.PodIPs = []corev1.PodIP{{IP: status.PodIP}}
	}
}
