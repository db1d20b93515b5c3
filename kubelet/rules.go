package kubelet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

// Match selects pods, present and future. Empty fields match every pod.
type Match struct {
	// Namespace and Name must equal the pod's.
	Namespace, Name string
	// Selector is a label selector, such as "app=web,tier!=cache".
	Selector string
	// Image matches pods that have a container with this image.
	Image string
}

// Rule changes what happens to the pods that it matches. It is one of
// [HoldStart], [HoldTermination], [Unready], [FailImagePull] and [Finish].
type Rule interface {
	pods() Match
	apply(*corev1.Pod, *orders)
}

func (m Match) pods() Match { return m }

// orders are what the rules in force say about one pod.
type orders struct {
	holdStart, holdTermination, unready, failPull bool
	exitCode                                      *int32
}

// HoldStart keeps pods Pending, with their containers being created. Pods that run already go on.
type HoldStart struct{ Match }

func (HoldStart) apply(_ *corev1.Pod, o *orders) { o.holdStart = true }

// HoldTermination keeps deleted pods terminating, beyond their grace period.
type HoldTermination struct{ Match }

func (HoldTermination) apply(_ *corev1.Pod, o *orders) { o.holdTermination = true }

// Unready lets pods run, but fails their readiness probes.
type Unready struct{ Match }

func (Unready) apply(_ *corev1.Pod, o *orders) { o.unready = true }

// FailImagePull keeps pods Pending in ImagePullBackOff. Pods that run already go on.
type FailImagePull struct{ Match }

func (FailImagePull) apply(_ *corev1.Pod, o *orders) { o.failPull = true }

// Finish has containers exit as soon as they run. Those that their restart
// policy starts again do so six times, and then stay in CrashLoopBackOff.
type Finish struct {
	Match
	// Code is the exit code. With 0, pods whose restart policy is Always are left
	// alone, so the empty rule completes every Job and harms no Deployment.
	Code int32
}

func (f Finish) apply(pod *corev1.Pod, o *orders) {
	if f.Code != 0 || pod.Spec.RestartPolicy != corev1.RestartPolicyAlways {
		o.exitCode = &f.Code
	}
}

// readiness is what [Kubelet.SetReady] has said about one pod.
type readiness struct {
	Match
	uid   types.UID
	ready bool
}

func (r readiness) apply(pod *corev1.Pod, o *orders) {
	if pod.UID == r.uid {
		o.unready = !r.ready
	}
}

type activeRule struct {
	Rule
	selector labels.Selector
	added    time.Time
}

func (r *activeRule) matches(pod *corev1.Pod) bool {
	m := r.pods()
	hasImage := func(c corev1.Container) bool { return c.Image == m.Image }
	return (m.Namespace == "" || m.Namespace == pod.Namespace) && (m.Name == "" || m.Name == pod.Name) && r.selector.Matches(labels.Set(pod.Labels)) &&
		(m.Image == "" || slices.ContainsFunc(pod.Spec.Containers, hasImage) || slices.ContainsFunc(pod.Spec.InitContainers, hasImage))
}

// rules is locked for reading from the look at a pod until its status is
// stored, so that no write made under the old rules follows a change.
type rules struct {
	sync.RWMutex
	active []*activeRule
}

func (rs *rules) add(r *activeRule) {
	rs.Lock()
	defer rs.Unlock()
	r.added, rs.active = time.Now(), append(rs.active, r)
}

func (rs *rules) remove(which func(*activeRule) bool) (removed bool) {
	rs.Lock()
	defer rs.Unlock()
	before := len(rs.active)
	rs.active = slices.DeleteFunc(rs.active, which)
	return len(rs.active) < before
}

func (rs *rules) ordersFor(pod *corev1.Pod) (o orders) {
	for _, r := range rs.active {
		if r.matches(pod) {
			r.apply(pod, &o)
		}
	}
	return o
}

// AddRule puts a rule into force until remove is called. Both return when the
// pods that exist have their new status. Of two rules that disagree, the later wins.
func (k *Kubelet) AddRule(ctx context.Context, rule Rule) (remove func(context.Context) error, err error) {
	active := &activeRule{Rule: rule}
	isThis := func(other *activeRule) bool { return other == active }
	update := func(ctx context.Context) error {
		return k.updatePods(ctx, rule.pods().Namespace, metav1.ListOptions{LabelSelector: active.selector.String()})
	}
	err = k.do(ctx, "adding a rule for pods", func(ctx context.Context) (err error) {
		if rule == nil {
			return errors.New("the rule is nil")
		}
		if active.selector, err = labels.Parse(rule.pods().Selector); err != nil {
			return fmt.Errorf("its Selector %q: %w", rule.pods().Selector, err)
		}
		k.rules.add(active)
		if err = update(ctx); err != nil {
			k.rules.remove(isThis)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) error {
		if !k.rules.remove(isThis) || k.stopped.Load() {
			return nil
		}
		return k.do(ctx, "removing a rule for pods", update)
	}, nil
}

// ForgetRulesSince drops the rules and the calls of [Kubelet.SetReady] from a
// time on, and changes no pod. A cluster's Reset calls it before it restores the pods.
func (k *Kubelet) ForgetRulesSince(t time.Time) {
	k.rules.remove(func(r *activeRule) bool { return !r.added.Before(t) })
}
