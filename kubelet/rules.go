package kubelet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/steadyenv/steadyenv/internal/control/nodesim"
	"github.com/steadyenv/steadyenv/internal/control/podlife"
)

// ErrNoMatch is the cause when a rule is removed that has matched no pod. It is removed all the same.
var ErrNoMatch = nodesim.ErrNoMatch

// Match selects pods, present and future. Empty fields match every pod.
type Match struct {
	// Namespace and Name must equal the pod's.
	Namespace, Name string
	// Selector is a label selector, such as "app=web,tier!=cache".
	Selector string
	// Image matches pods that have a container with this image.
	Image string
	// Container matches pods that have a container of this name, and limits the
	// rule to it. It may be an init container, a sidecar or an ephemeral one.
	Container string
	// Standalone matches only pods that no owner controls.
	Standalone bool
}

// Rule changes what happens to the pods that it matches. It is one of [HoldStart],
// [HoldTermination], [Unready], [FailImagePull], [Finish], [IgnoreMissing] and [Log].
//
// A rule with Times is only for the first so many pods that it can affect, and
// stays in force for those. With 0 it is for all.
type Rule interface {
	parts() (match Match, times int, order podlife.Order)
}

// HoldStart keeps pods Pending, with their containers being created. Containers that have started go on.
type HoldStart struct {
	Match
	Times int
}

func (r HoldStart) parts() (Match, int, podlife.Order) {
	return r.Match, r.Times, podlife.Order{Effect: podlife.HoldStart}
}

// HoldTermination keeps deleted pods terminating, beyond their grace period.
type HoldTermination struct {
	Match
	Times int
}

func (r HoldTermination) parts() (Match, int, podlife.Order) {
	return r.Match, r.Times, podlife.Order{Effect: podlife.HoldTermination}
}

// Unready lets pods run, but fails their readiness probes.
type Unready struct {
	Match
	Times int
}

func (r Unready) parts() (Match, int, podlife.Order) {
	return r.Match, r.Times, podlife.Order{Effect: podlife.Unready}
}

// FailImagePull keeps containers in ImagePullBackOff: those with the Image of its
// Match, or all. Containers that have their image already go on.
type FailImagePull struct {
	Match
	Times int
}

func (r FailImagePull) parts() (Match, int, podlife.Order) {
	return r.Match, r.Times, podlife.Order{Effect: podlife.FailPull, Image: r.Image}
}

// Finish has containers exit as soon as they run. Those that their restart
// policy starts again do so six times, and then stay in CrashLoopBackOff.
// Init containers and sidecars are affected only if its Match names them.
type Finish struct {
	Match
	// Code is the exit code. With 0 and no Container, those that would start again
	// are left alone, so the empty rule completes every Job and harms no Deployment.
	Code int32
	// Message is the termination message.
	Message string
	Times   int
}

func (r Finish) parts() (Match, int, podlife.Order) {
	order := podlife.Order{Effect: podlife.Exit, Code: r.Code, Text: r.Message}
	if r.Code == 0 && r.Container == "" {
		order.Effect = podlife.Complete
	}
	return r.Match, r.Times, order
}

// IgnoreMissing lets pods start although a service account, Secret, ConfigMap or claim that they need is missing.
type IgnoreMissing struct {
	Match
	Times int
}

func (r IgnoreMissing) parts() (Match, int, podlife.Order) {
	return r.Match, r.Times, podlife.Order{Effect: podlife.IgnoreMissing}
}

// Log gives containers a log, which clients read through the API server as usual.
type Log struct {
	Match
	Text  string
	Times int
}

func (r Log) parts() (Match, int, podlife.Order) {
	return r.Match, r.Times, podlife.Order{Effect: podlife.Log, Text: r.Text}
}

// AddRule puts a rule into force until remove is called. Both return when the
// pods that exist have their new status. Of two rules that disagree, the later wins.
// If the rule has matched no pod, the first call of remove returns [ErrNoMatch].
func (k *Kubelet) AddRule(ctx context.Context, rule Rule) (remove func(context.Context) error, err error) {
	var checked *nodesim.Rule
	err = k.do(ctx, "adding "+describe(rule), func(ctx context.Context) (err error) {
		if checked, err = check(rule); err != nil {
			return err
		}
		return k.simulator().AddRule(ctx, checked)
	})
	if err != nil {
		return nil, err
	}
	var removed atomic.Bool
	return func(ctx context.Context) error {
		if removed.Swap(true) || k.simulator().Closed() {
			return nil
		}
		return k.do(ctx, "removing "+describe(rule), func(ctx context.Context) error { return k.simulator().RemoveRule(ctx, checked) })
	}, nil
}

func isNil(rule Rule) bool { return !reflect.Indirect(reflect.ValueOf(rule)).IsValid() }

// describe is such as `the rule kubelet.Unready (Selector "app=web")`.
func describe(rule Rule) string {
	if isNil(rule) {
		return "a rule for pods"
	}
	m, _, _ := rule.parts()
	var fields []string
	for _, field := range [][2]string{{"Namespace", m.Namespace}, {"Name", m.Name}, {"Selector", m.Selector}, {"Image", m.Image}, {"Container", m.Container}} {
		if field[1] != "" {
			fields = append(fields, fmt.Sprintf("%s %q", field[0], field[1]))
		}
	}
	if m.Standalone {
		fields = append(fields, "Standalone")
	}
	return fmt.Sprintf("the rule %T (%s)", rule, cmp.Or(strings.Join(fields, ", "), "for all pods"))
}

func check(rule Rule) (*nodesim.Rule, error) {
	if isNil(rule) {
		return nil, errors.New("it is nil")
	}
	match, times, order := rule.parts()
	selector, err := labels.Parse(match.Selector)
	if err != nil {
		return nil, fmt.Errorf("its Selector %q: %w", match.Selector, err)
	}
	if times < 0 {
		return nil, fmt.Errorf("its Times is %d, and must not be negative", times)
	}
	order.Container = match.Container
	return &nodesim.Rule{
		Namespace: match.Namespace, Name: match.Name, Selector: selector, Image: match.Image, Standalone: match.Standalone,
		Times: times, Order: order,
	}, checkCode(order.Code)
}
