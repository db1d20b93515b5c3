package crdinstall

import (
	"context"
	"errors"
	"fmt"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/retry"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// Install creates or updates the CRDs, one at a time and in the order given.
// Each is Established, in discovery and answering in every served version
// before the next begins. Objects can be created as soon as it returns.
//
// Dropped connections, time-outs, 429 and server errors are retried. An invalid
// schema, a name clash, 403 and a CRD too large for etcd fail at once. The
// CRDs before a failed one stay installed.
func Install(ctx context.Context, cfg *rest.Config, crds []CRD, opts Options) error {
	return withTasks("installing", cfg, crds, opts, func(tasks []*task) error {
		err := inTurn(ctx, tasks, opts.Pause, (*task).install)
		// The newest CRD goes first, since the delays of the older ones run out meanwhile.
		for i := len(tasks) - 1; i >= 0 && err == nil; i-- {
			err = tasks[i].run(ctx, (*task).endCreateDelay)
		}
		return err
	})
}

func (t *task) install(ctx context.Context) error {
	created, err := t.write(ctx)
	if err != nil {
		return err
	}
	if err := t.awaitEstablished(ctx); err != nil {
		if created && errors.Is(err, errRejected) {
			// If the rejected CRD stayed, it would take over the names as soon as the CRD that has them is deleted.
			err = errors.Join(err, t.delete(ctx))
		}
		return err
	}
	return crdstate.AwaitServed(ctx, t.clients, []*crdstate.CRD{t.stored})
}

// write stores the CRD. A write whose reply was lost shows up as AlreadyExists
// or Conflict on its retry, and the next round then finds nothing to do.
func (t *task) write(ctx context.Context) (created bool, err error) {
	shallow := *t.Object
	shallow.ObjectMeta = *t.Object.ObjectMeta.DeepCopy()
	want := clean(&shallow)
	for {
		switch err = t.fetch(ctx); {
		case apierrors.IsNotFound(err):
			err = t.send(ctx, "create", t.request("POST").Body(want))
			if !apierrors.IsAlreadyExists(err) {
				return true, err
			}
		case err != nil:
			return false, err
		case t.stored.DeletionTimestamp != nil:
			if err := t.awaitRemoved(ctx); err != nil {
				return false, fmt.Errorf("an earlier CRD of this name is being deleted: %w", err)
			}
		default:
			err = t.update(ctx, want)
			if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
				return false, err
			}
		}
	}
}

func (t *task) update(ctx context.Context, want *crdstate.CRD) error {
	old := t.stored
	next := want.DeepCopy()
	next.Finalizers = old.Finalizers
	if equality.Semantic.DeepEqual(defaulted(next), clean(defaulted(old))) {
		return nil
	}
	next.ResourceVersion, next.OwnerReferences = old.ResourceVersion, old.OwnerReferences
	handler := crdstate.CurrentHandler(ctx, t.clients, old)
	defer handler.Close()
	err := t.send(ctx, "update", t.request("PUT").Name(next.Name).Body(next))
	if apierrors.IsConflict(err) {
		if err := t.fetch(ctx); err != nil {
			return err
		}
	}
	if t.stored.Generation != old.Generation {
		handler.AwaitReplaced()
	}
	return err
}

var errRejected = errors.New("the server will not establish it")

// verdict returns nil for an established CRD and errRejected for one that
// never will be.
func verdict(crd *crdstate.CRD) error {
	for _, c := range crd.Status.Conditions {
		if c.Status == apiextensionsv1.ConditionFalse && c.Type == apiextensionsv1.NamesAccepted {
			return fmt.Errorf("%w: its names clash with another CRD's: %s", errRejected, c.Message)
		}
		if c.Status == apiextensionsv1.ConditionFalse && c.Reason == "InvalidCABundle" {
			return fmt.Errorf("%w: %s", errRejected, c.Message)
		}
	}
	if !crdstate.Established(crd) || !equality.Semantic.DeepEqual(crd.Spec.Names, crd.Status.AcceptedNames) {
		return errors.New("it is not Established yet")
	}
	return nil
}

// awaitEstablished uses a watch, since polling a large CRD costs the server more than establishing it does.
func (t *task) awaitEstablished(ctx context.Context) error {
	if errors.Is(verdict(t.stored), errRejected) && t.stored.Generation > 1 {
		// The conditions may be about the spec before our update.
		stale, cancel := context.WithTimeout(ctx, 2*time.Second)
		_ = t.watchUntil(stale, func() bool { return verdict(t.stored) == nil })
		cancel()
	}
	decided := func() bool {
		err := verdict(t.stored)
		return err == nil || errors.Is(err, errRejected)
	}
	for !decided() {
		err := retry.Do(ctx, "watch", func(ctx context.Context) error { return t.watchUntil(ctx, decided) })
		if err == nil && !decided() {
			// The watch has ended early. The pause keeps a server that ends each one at once from being flooded.
			_ = poll.Pause(ctx, 10*time.Millisecond)
			err = t.fetch(ctx)
		}
		if err != nil {
			return fmt.Errorf("%w: %w", verdict(t.stored), err)
		}
	}
	return verdict(t.stored)
}

// watchUntil follows the stored CRD until done, or until the watch ends.
func (t *task) watchUntil(ctx context.Context, done func() bool) error {
	opts := kube.NamedWatch(t.Object.Name, t.stored.ResourceVersion)
	w, err := t.request("GET").VersionedParams(&opts, metav1.ParameterCodec).Watch(ctx)
	if err != nil {
		return err
	}
	// However the watch ends, the caller looks at what was stored last.
	_, _ = watchtools.UntilWithoutRetry(ctx, w, func(event watch.Event) (bool, error) {
		crd, ok := event.Object.(*crdstate.CRD)
		if !ok || event.Type == watch.Deleted {
			return true, nil
		}
		t.stored = crd
		return done(), nil
	})
	return nil
}
