package play

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/search/played"
)

// HasNodes reports whether pods can run.
func (l *Lab) HasNodes() bool { return l.cluster.Kubelet() != nil }

// AddNodes gives the cluster a simulated node until the lab is closed, unless it has nodes.
// Services get their endpoints only once somebody reads those, since they double the cost of a rollout.
func (l *Lab) AddNodes(ctx context.Context) error {
	if l.HasNodes() {
		return nil
	}
	return l.addNodes(ctx, l.cfg.Always != nil)
}

// addEndpoints replaces the nodes that the lab has added.
func (l *Lab) addEndpoints(ctx context.Context) error {
	return cmp.Or(l.undoTo(ctx, 1), l.addNodes(ctx, true))
}

func (l *Lab) addNodes(ctx context.Context, withEndpoints bool) error {
	if err := l.rewind(ctx); err != nil {
		return err
	}
	// A start that is cut off would leave the cluster without its own controllers.
	remove, err := l.running.Describe().AddNodes(context.WithoutCancel(ctx), withEndpoints)
	if err != nil {
		return err
	}
	l.undo, l.lacksEndpoints = append(l.undo, remove), !withEndpoints
	return l.pushCheckpoint(ctx)
}

// errEndpoints ends a wait, since the operator may poll for minutes for what the lab has left out.
var errEndpoints = errors.New("it needs the endpoints of Services")

func areEndpoints(resource string) bool {
	return resource == "endpoints" || resource == "endpointslices.discovery.k8s.io"
}

func asksForEndpoints(r *history.Record) bool {
	return r.Request != nil && r.Actor.Role == history.Operator && areEndpoints(r.Request.Resource)
}

// hasMissedEndpoints reports whether an operator has asked for the endpoints that the lab has left out. Its run is then played anew.
func (l *Lab) hasMissedEndpoints(r *played.Run) bool {
	if !l.lacksEndpoints {
		return false
	}
	// A program beside the operator has opened its watches before the run.
	for _, program := range l.running.List(history.Operator) {
		for _, watch := range program.Observe().Tap.Watches() {
			if areEndpoints(watch.Resource) {
				return true
			}
		}
	}
	return slices.ContainsFunc(r.Records, asksForEndpoints)
}
