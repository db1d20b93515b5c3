package podlife

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Effect is what an order does.
type Effect int

// The effects.
const (
	// HoldStart keeps containers from their first start.
	HoldStart Effect = iota
	// HoldTermination keeps a deleted pod as it is.
	HoldTermination
	// Unready fails readiness probes, and Ready passes them.
	Unready
	Ready
	// FailPull fails the pull of an image that the container does not have yet.
	FailPull
	// Exit ends containers as soon as they run.
	Exit
	// Complete is Exit with the code 0, for the containers that then stay ended.
	Complete
	// IgnoreMissing lets containers start without the objects that they refer to.
	IgnoreMissing
	// Log gives containers a log.
	Log
)

// Order is what a rule or an annotation says about a pod. Of two that disagree, the later wins.
type Order struct {
	Effect Effect
	// Container and Image limit it to such containers. Without a Container, an
	// order about exits or readiness is for spec.containers only.
	Container, Image string
	Code             int32
	// Text is a termination message, or a log.
	Text string
}

// Concerns reports whether a pod is in a state in which the order can change something.
func (o Order) Concerns(pod *corev1.Pod) bool {
	switch deleted := pod.DeletionTimestamp != nil; o.Effect {
	case Log:
		return true
	case HoldTermination:
		return deleted
	case HoldStart, FailPull, IgnoreMissing:
		return !deleted && pod.Status.Phase == corev1.PodPending
	default:
		return !deleted && !HasEnded(pod)
	}
}

func (s *Step) ordered(effect Effect) bool {
	return slices.ContainsFunc(s.Orders, func(o Order) bool { return o.Effect == effect })
}

// orderFor returns the last order for a container that has one of the effects, or nil.
func (s *Step) orderFor(c container, effects ...Effect) *Order {
	for i, o := range slices.Backward(s.Orders) {
		regularOnly := o.Container == "" && slices.Contains([]Effect{Unready, Ready, Exit, Complete}, o.Effect)
		switch {
		case !slices.Contains(effects, o.Effect):
		case o.Container != "" && o.Container != c.Name, o.Image != "" && o.Image != c.Image, regularOnly && c.role != regular:
		case o.Effect == Complete && s.actionAfter(c, 0) != stay:
		default:
			return &s.Orders[i]
		}
	}
	return nil
}

// Log returns a container's log, if it has been given one.
func (s *Step) Log(name string) (text string, given bool) {
	s.obeyAnnotations()
	for _, c := range s.containers() {
		if order := s.orderFor(c, Log); c.Name == name && order != nil {
			return order.Text, true
		}
	}
	return "", false
}

// The annotations with which a pod gives orders about itself.
const (
	ExitCodeAnnotation = "steadyenv.io/exit-code"
	ReadyAnnotation    = "steadyenv.io/ready"
	LogAnnotation      = "steadyenv.io/log"
)

// InvalidAnnotation is the reason in the status of a pod that stands still because of one.
const InvalidAnnotation = "InvalidAnnotation"

// obeyAnnotations adds the pod's own orders, and reports whether they are valid.
func (s *Step) obeyAnnotations() bool {
	status := &s.Pod.Status
	orders, err := annotatedOrders(s.Pod)
	if err != nil {
		if status.Message != err.Error() {
			s.Warnings = append(s.Warnings, Warning{InvalidAnnotation, err.Error()})
		}
		status.Reason, status.Message = InvalidAnnotation, err.Error()
		return false
	}
	if status.Reason == InvalidAnnotation {
		status.Reason, status.Message = "", ""
	}
	s.Orders = slices.Concat(s.Orders, orders)
	return true
}

// annotatedOrders reads values such as "1" and "migrate=1, main=0".
func annotatedOrders(pod *corev1.Pod) (orders []Order, err error) {
	if text, given := pod.Annotations[LogAnnotation]; given {
		orders = append(orders, Order{Effect: Log, Text: text})
	}
	for _, annotation := range []struct {
		key, wanted string
		parse       func(string) (Order, error)
	}{
		{ExitCodeAnnotation, "a code from 0 to 255", func(value string) (Order, error) {
			code, err := strconv.ParseUint(value, 10, 8)
			return Order{Effect: Exit, Code: int32(code)}, err
		}},
		{ReadyAnnotation, "true or false", func(value string) (Order, error) {
			ready, err := strconv.ParseBool(value)
			if ready {
				return Order{Effect: Ready}, err
			}
			return Order{Effect: Unready}, err
		}},
	} {
		for entry := range strings.SplitSeq(pod.Annotations[annotation.key], ",") {
			if strings.TrimSpace(entry) == "" {
				continue
			}
			name, value, named := strings.Cut(entry, "=")
			if !named {
				name, value = "", entry
			}
			order, err := annotation.parse(strings.TrimSpace(value))
			if err != nil {
				return nil, fmt.Errorf("the annotation %s has %q, which is not %s", annotation.key, strings.TrimSpace(value), annotation.wanted)
			}
			order.Container = strings.TrimSpace(name)
			if named && !HasContainer(pod, func(c corev1.Container) bool { return c.Name == order.Container }) {
				return nil, fmt.Errorf("the annotation %s names the container %q, which the pod does not have", annotation.key, order.Container)
			}
			orders = append(orders, order)
		}
	}
	return orders, nil
}
