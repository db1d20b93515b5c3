package nodesim

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/control/podlife"
)

// chore is the simulator's next step for one object.
type chore struct {
	// do takes the step. It is nil if there is none to take.
	do func(context.Context) error
	// atOnce is set if the step does not wait until the operators are idle.
	atOnce bool
	// again is when to look at the object even if it has not changed, or 0.
	again time.Duration
}

// blockedPause is the time between two looks at an object that waits for another, such as a Secret, which the simulator does not watch.
const blockedPause = 500 * time.Millisecond

// Reads is told of each resource that an answer depends on, and returns the options for listing it.
type Reads = func(schema.GroupResource) metav1.ListOptions

func plainReads(schema.GroupResource) metav1.ListOptions { return metav1.ListOptions{} }

// planner finds chores. It writes nothing.
type planner struct {
	*Simulator
	ctx   context.Context
	reads Reads
}

// followed are the resources whose objects can have chores, with an object of each.
var followed = []struct {
	resource string
	example  runtime.Object
}{
	{"nodes", &corev1.Node{}}, {"pods", &corev1.Pod{}}, {"services", &corev1.Service{}},
	{"persistentvolumeclaims", &corev1.PersistentVolumeClaim{}}, {"persistentvolumes", &corev1.PersistentVolume{}},
}

// choreFor returns the chore for an object of a followed kind. nodeNamed returns nil for a node that does not exist.
func (p planner) choreFor(object any, nodeNamed func(string) (*corev1.Node, error)) (chore, error) {
	switch object := object.(type) {
	case *corev1.Pod:
		if p.schedules && podlife.AwaitsScheduler(object, corev1.DefaultSchedulerName) {
			return p.binding(object), nil
		}
		node, err := nodeNamed(object.Spec.NodeName)
		if err != nil {
			return chore{}, err
		}
		return p.podChore(object, node, (*podlife.Step).Advance)
	case *corev1.Node:
		return p.nodeChore(object), nil
	case *corev1.Service:
		return p.balancerChore(object), nil
	case *corev1.PersistentVolumeClaim:
		return p.claimChore(object)
	case *corev1.PersistentVolume:
		return p.volumeChore(object), nil
	}
	return chore{}, nil
}

// perform plans a chore, and does it when its turn has come. After a wait it plans anew.
func (s *Simulator) perform(ctx context.Context, plan func(planner) (chore, error)) (chore, error) {
	attempt := func(waited bool) (c chore, mustWait bool, err error) {
		s.rules.RLock()
		defer s.rules.RUnlock()
		if c, err = plan(planner{s, ctx, plainReads}); err != nil || c.do == nil {
			return c, false, err
		}
		if !waited && !c.atOnce && !s.turn.hasCome(time.Now()) {
			return c, true, nil
		}
		// The server may store a cancelled write at any later time.
		writing, cancel := kube.CleanupContext(ctx)
		defer cancel()
		return c, false, c.do(writing)
	}
	c, mustWait, err := attempt(false)
	if mustWait {
		if err = s.turn.wait(ctx); err == nil {
			c, _, err = attempt(true)
		}
	}
	return c, err
}

// Pending describes one thing that the simulator has yet to do, or returns "" if it is idle.
// It fails for a pod with an annotation that cannot be obeyed.
func (s *Simulator) Pending(ctx context.Context, reads Reads) (string, error) {
	p, nodes := planner{s, ctx, reads}, map[string]*corev1.Node{}
	nodeNamed := func(name string) (*corev1.Node, error) { return nodes[name], nil }
	for _, kind := range followed {
		objects, err := p.list(kind.resource)
		if err != nil {
			return "", err
		}
		for _, object := range objects {
			s.rules.RLock()
			c, err := p.choreFor(object, nodeNamed)
			s.rules.RUnlock()
			if err != nil {
				return "", err
			}
			if c.do != nil {
				return s.describePending(item{kind.resource, keyOf(object)}), nil
			}
			switch object := object.(type) {
			case *corev1.Node:
				nodes[object.Name] = object
			case *corev1.Pod:
				if object.Status.Reason == podlife.InvalidAnnotation && object.DeletionTimestamp == nil {
					return "", fmt.Errorf("pod %s: %s", keyOf(object), object.Status.Message)
				}
			}
		}
	}
	return "", nil
}

func (p planner) list(resource string) ([]runtime.Object, error) {
	options := p.reads(corev1.Resource(resource))
	list, err := p.clients.CoreV1().RESTClient().Get().UseProtobufAsDefault().Resource(resource).VersionedParams(&options, scheme.ParameterCodec).Do(p.ctx).Get()
	if err != nil {
		return nil, err
	}
	return meta.ExtractList(list)
}

// describePending says what is pending. It also has the follower look at the blocked objects now, since what they wait for may have
// come.
func (s *Simulator) describePending(next item) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.follow != nil {
		s.follow.retryBlocked()
	}
	what := fmt.Sprintf("the kubelet has yet to update %s %s", next.resource, next.key)
	if failure := s.lastFailure.Load(); failure != nil {
		what += fmt.Sprintf(" (its last error: %v)", *failure)
	}
	return what
}

// warn records a Warning event. Like a kubelet, it does not mind if that fails.
func (s *Simulator) warn(ctx context.Context, about corev1.ObjectReference, warning podlife.Warning) {
	now := metav1.Now()
	_, _ = s.clients.CoreV1().Events(about.Namespace).Create(ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{GenerateName: about.Name + "."}, InvolvedObject: about, Source: corev1.EventSource{Component: "kubelet"},
		Type: corev1.EventTypeWarning, Reason: warning.Reason, Message: warning.Message, Count: 1, FirstTimestamp: now, LastTimestamp: now,
	}, metav1.CreateOptions{})
}

func referenceTo(kind string, object metav1.Object) corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: "v1", Kind: kind, Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID()}
}
