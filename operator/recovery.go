package operator

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/running"
)

var errRecovering = errors.New("it is being restarted after a crash")

// recovery is the state of an operator that is started again after a crash, as by a kubelet.
type recovery struct {
	// crashes counts them, and recovered those after which the operator has been started again.
	crashes, recovered int
	// cancelStart ends the start that is in progress, if there is one.
	cancelStart context.CancelCauseFunc
}

// crash kills the operator and has it started again. It can be called from one of the operator's own requests.
func (l *lifecycle) crash() { l.recoverFrom("") }

func (l *lifecycle) recoverFrom(why string) {
	l.crashing.Lock()
	defer l.crashing.Unlock()
	l.update(func() {
		l.recovery.crashes++
		if l.recovery.cancelStart != nil {
			l.recovery.cancelStart(errRecovering)
		}
	})
	l.tap.Mark(history.Crashed, why)
	l.runner.kill()
	go func() {
		if l.lock(context.Background()) != nil {
			return // it has been stopped
		}
		defer l.changing.Release()
		if err := l.bringUp(context.Background(), running.NothingToResume); err != nil && l.life.Err() == nil {
			l.failures.Add(fmt.Errorf("%s could not be restarted: %w", l.describe(), err))
		}
	}()
}

// recovering returns an error from the moment of a crash until the operator has been started again.
func (l *lifecycle) recovering() (err error) {
	l.update(func() {
		if l.recovery.recovered < l.recovery.crashes && l.life.Err() == nil {
			err = fmt.Errorf("%s: %w", l.name, errRecovering)
		}
	})
	return err
}

// bringUp calls start, under the lock. If the operator has crashed before or crashes meanwhile, it starts it anew instead.
func (l *lifecycle) bringUp(ctx context.Context, start running.Resume) error {
	ctx, cancel := poll.AlsoUntil(ctx, l.life)
	defer cancel()
	defer l.tap.Activity().Add()
	for {
		attempt, cancelAttempt := context.WithCancelCause(ctx)
		var before recovery
		l.update(func() { before, l.recovery.cancelStart = l.recovery, cancelAttempt })
		if before.recovered < before.crashes {
			l.bury(ctx)
			start = l.runner.start
		}
		err := start(attempt)
		cancelAttempt(nil)
		done := false
		l.update(func() {
			done = l.recovery.crashes == before.crashes || ctx.Err() != nil
			if done {
				l.recovery.recovered, l.recovery.cancelStart = l.recovery.crashes, nil
			}
		})
		if done {
			return err
		}
	}
}

// ownElection is the lease with which we have several managers elect a leader.
func (l *lifecycle) ownElection() types.NamespacedName {
	return types.NamespacedName{Namespace: metav1.NamespaceSystem, Name: l.lease}
}

// bury ends what is left of a crashed operator, and deletes its leases.
func (l *lifecycle) bury(ctx context.Context) {
	ctx, cancel := kube.CleanupContext(ctx)
	defer cancel()
	l.crashing.Lock()
	l.runner.kill()
	l.crashing.Unlock()
	l.runner.awaitSilence()
	_, _ = l.halt(ctx) // how a killed operator ends says nothing about it
	l.deleteLeases(ctx)
}

// deleteLeases spares the operator's next start the wait until they expire.
func (l *lifecycle) deleteLeases(ctx context.Context) {
	for _, lease := range append(l.tap.Elections(), l.ownElection()) {
		_ = l.cluster.Clients().CoordinationV1().Leases(lease.Namespace).Delete(ctx, lease.Name, metav1.DeleteOptions{})
	}
}
