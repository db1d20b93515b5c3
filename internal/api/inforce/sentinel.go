// Package inforce proves that the API server's admission and authorisation have
// caught up with what is stored.
//
// They read informers, which give no sign of their progress but deliver in
// order. So we store a sentinel object, try a dry run until the sentinel
// affects it, and delete the sentinel: all earlier objects of its kind are
// then in force.
package inforce

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

const (
	// Prefix begins the name of every probe and sentinel.
	Prefix = "steadyenv-probe-"
	// Namespace holds the probes and sentinels. Every cluster has it, and tests do not use it.
	Namespace = "kube-node-lease"

	label = "steadyenv.io/probe"
)

// unknownServerPatience is how long a server whose flags we cannot see may ignore a sentinel, before we conclude that it does not
// enforce that kind.
const unknownServerPatience = 10 * time.Second

// unprovenWait takes the place of a proof that a webhook of the user's prevents.
// The server's slowest part, the admission policies, looks at its informer this often.
const unprovenWait = time.Second

var dryRun = metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}

// NewName returns a unique name for a probe.
func NewName() string { return Prefix + rand.String(10) }

// API is the part of a typed client that sentinels need.
type API[T any] interface {
	Create(context.Context, T, metav1.CreateOptions) (T, error)
	Delete(context.Context, string, metav1.DeleteOptions) error
}

// With stores obj for the duration of use, and then deletes it without a grace period. If a webhook
// of the user's keeps obj out, nothing can be proved, and it waits for [unprovenWait] instead.
func With[T metav1.Object](ctx context.Context, api API[T], obj T, use func(stored T) error) (err error) {
	// A create that was cut short may still have been stored.
	defer func() {
		ctx, cancel := kube.CleanupContext(ctx)
		defer cancel()
		if failed := api.Delete(ctx, obj.GetName(), *metav1.NewDeleteOptions(0)); err == nil && !apierrors.IsNotFound(failed) {
			err = failed
		}
	}()
	stored, err := api.Create(ctx, obj, metav1.CreateOptions{})
	if refusedByWebhook(err) {
		logs.Info(ctx, "cannot probe: a webhook refuses the probe", "error", err.Error())
		return poll.Pause(ctx, unprovenWait)
	}
	if apierrors.IsNotFound(err) {
		logs.Info(ctx, "cannot probe: the probe's API group is turned off, or its namespace is gone", "error", err.Error())
		return nil
	}
	if err != nil {
		return fmt.Errorf("creating a probe: %w", err)
	}
	return use(stored)
}

func refusedByWebhook(err error) bool {
	return mentions(err, "failed calling webhook") || mentions(err, "denied the request") || mentions(err, "denied request")
}

func mentions(err error, text string) bool { return err != nil && strings.Contains(err.Error(), text) }

// until repeats try until seen accepts its outcome. It also returns if a webhook of the user's refuses every probe for a second, since
// the sentinel's effect cannot be seen behind that refusal.
func (p Prover) until(ctx context.Context, what string, try func(context.Context) error, seen func(error) bool) error {
	began := time.Now()
	var hiddenSince time.Time
	return poll.Until(ctx, func(ctx context.Context) error {
		err := try(ctx)
		switch {
		case ctx.Err() == nil && seen(err):
			return nil
		case p.Flags == nil && time.Since(began) > unknownServerPatience:
			return poll.Final(errors.Join(fmt.Errorf("after %s the API server does not act on %s; is their admission plugin turned off?", unknownServerPatience, what), err))
		case !refusedByWebhook(err):
			hiddenSince = time.Time{}
		case hiddenSince.IsZero():
			hiddenSince = time.Now()
		case time.Since(hiddenSince) > unprovenWait:
			logs.Info(ctx, "cannot probe: a webhook refuses the probe", "error", err.Error())
			return nil
		}
		return errors.Join(fmt.Errorf("the API server has not caught up with %s", what), err)
	})
}

func naming(name string) func(error) bool {
	return func(err error) bool { return mentions(err, name) && !apierrors.IsAlreadyExists(err) }
}

// tryLease dry-runs the probe that sentinels select by its label.
func (p Prover) tryLease(namespace, token string) func(context.Context) error {
	return func(ctx context.Context) error {
		lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: Prefix + "lease", Labels: map[string]string{label: token}}}
		_, err := p.CoordinationV1().Leases(namespace).Create(ctx, lease, dryRun)
		return err
	}
}
