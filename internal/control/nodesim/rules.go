package nodesim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/control/podlife"
)

// ErrNoMatch is the cause when a rule is removed that has matched no pod.
var ErrNoMatch = errors.New("it has matched no pod")

// Rule gives an order to the pods that match. Empty fields match every pod.
type Rule struct {
	Namespace, Name string
	Selector        labels.Selector
	// Image is that of one of the pod's containers.
	Image string
	// Standalone leaves out the pods that an owner controls.
	Standalone bool
	// Times limits it to so many pods. With 0 there is no limit.
	Times int
	Order podlife.Order

	uid   types.UID
	added time.Time

	mu      sync.Mutex
	matched bool
	// chosen has the pods that count towards Times, and since when.
	chosen map[types.UID]time.Time
}

func (r *Rule) matches(pod *corev1.Pod) bool {
	return (r.Namespace == "" || r.Namespace == pod.Namespace) && (r.Name == "" || r.Name == pod.Name) && (r.uid == "" || r.uid == pod.UID) &&
		r.Selector.Matches(labels.Set(pod.Labels)) && podlife.HasContainer(pod, func(c corev1.Container) bool { return r.Image == "" || c.Image == r.Image }) &&
		podlife.HasContainer(pod, func(c corev1.Container) bool { return r.Order.Container == "" || c.Name == r.Order.Container }) &&
		(!r.Standalone || metav1.GetControllerOf(pod) == nil)
}

// appliesTo notes a match, and counts the pod if it is the simulator's and the order can affect it.
func (r *Rule) appliesTo(pod *corev1.Pod, ours bool) bool {
	if !r.matches(pod) {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.matched = true
	_, chosen := r.chosen[pod.UID]
	if !chosen && ours && len(r.chosen) < r.Times && r.Order.Concerns(pod) {
		r.chosen[pod.UID], chosen = time.Now(), true
	}
	return chosen || r.Times == 0
}

// rules is locked for reading from the look at a pod until its status is
// stored, so that no write made under the old rules follows a change.
type rules struct {
	sync.RWMutex
	active []*Rule
}

func (rs *rules) add(r *Rule) {
	rs.Lock()
	defer rs.Unlock()
	r.added, r.chosen, rs.active = time.Now(), map[types.UID]time.Time{}, append(rs.active, r)
}

func (rs *rules) remove(r *Rule) (removed bool) {
	rs.Lock()
	defer rs.Unlock()
	before := len(rs.active)
	rs.active = slices.DeleteFunc(rs.active, func(other *Rule) bool { return other == r })
	return len(rs.active) < before
}

func (rs *rules) ordersFor(pod *corev1.Pod, ours bool) (orders []podlife.Order) {
	for _, r := range rs.active {
		if r.appliesTo(pod, ours) {
			orders = append(orders, r.Order)
		}
	}
	return orders
}

// AddRule returns when the pods that exist have their new status.
func (s *Simulator) AddRule(ctx context.Context, r *Rule) error {
	s.rules.add(r)
	err := s.updatePods(ctx, r.Namespace, metav1.ListOptions{LabelSelector: r.Selector.String()})
	if err != nil {
		s.rules.remove(r)
	}
	return err
}

// RemoveRule is the opposite of [Simulator.AddRule]. It fails with [ErrNoMatch] if the rule has never matched.
func (s *Simulator) RemoveRule(ctx context.Context, r *Rule) error {
	if s.rules.remove(r) {
		if err := s.updatePods(ctx, r.Namespace, metav1.ListOptions{LabelSelector: r.Selector.String()}); err != nil {
			return err
		}
	}
	r.mu.Lock()
	matched := r.matched
	r.mu.Unlock()
	if matched {
		return nil
	}
	// The follower may not have come to the newest pods.
	pods, err := s.clients.CoreV1().Pods("").List(ctx, metav1.ListOptions{})
	if err != nil || slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return r.matches(&pod) }) {
		return err
	}
	return fmt.Errorf("%w; %s", ErrNoMatch, describePods(pods.Items))
}

func describePods(pods []corev1.Pod) string {
	const most = 5
	if len(pods) == 0 {
		return "there are no pods now"
	}
	var lines []string
	for _, pod := range pods[:min(len(pods), most)] {
		var containers []string
		for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			containers = append(containers, c.Name+" ("+c.Image+")")
		}
		lines = append(lines, fmt.Sprintf("%s, with the labels %q and the containers %s", keyOf(&pod), labels.Set(pod.Labels), strings.Join(containers, ", ")))
	}
	return fmt.Sprintf("these are %d of the %d pods now:\n  %s", len(lines), len(pods), strings.Join(lines, "\n  "))
}

// SetReady fails or passes a running pod's readiness probes from now on.
func (s *Simulator) SetReady(ctx context.Context, key client.ObjectKey, ready bool) error {
	pod, _, err := s.runningPod(ctx, key)
	if err != nil {
		return err
	}
	if pod.Annotations[podlife.ReadyAnnotation] != "" {
		return fmt.Errorf("its annotation %s decides that", podlife.ReadyAnnotation)
	}
	r := &Rule{uid: pod.UID, Selector: labels.Everything(), Order: podlife.Order{Effect: podlife.Unready}}
	if ready {
		r.Order.Effect = podlife.Ready
	}
	s.rules.add(r)
	return s.updatePod(ctx, key)
}

// ForgetSince takes the rules back to a time, with the calls of [Simulator.SetReady]
// and the pods that count towards Times. It changes no pod.
func (s *Simulator) ForgetSince(t time.Time) {
	s.rules.Lock()
	defer s.rules.Unlock()
	s.rules.active = slices.DeleteFunc(s.rules.active, func(r *Rule) bool { return !r.added.Before(t) })
	for _, r := range s.rules.active {
		maps.DeleteFunc(r.chosen, func(_ types.UID, since time.Time) bool { return !since.Before(t) })
	}
}
