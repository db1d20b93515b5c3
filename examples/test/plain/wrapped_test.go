package plain_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
)

// fleetManager wraps a manager, and starts something of its own with it.
// multicluster-runtime's manager does so with its provider of clusters.
type fleetManager struct {
	ctrl.Manager
	provider manager.Runnable
}

func (m fleetManager) Start(ctx context.Context) error {
	if err := m.Add(m.provider); err != nil {
		return err
	}
	return m.Manager.Start(ctx)
}

func TestWithAWrappingManager(t *testing.T) {
	var provided atomic.Bool
	provider := manager.RunnableFunc(func(context.Context) error {
		provided.Store(true)
		return nil
	})
	c := framework.Start(t, config())
	framework.StartOperator(t, c, operator.Config{Setup: func(ctx context.Context, mgr ctrl.Manager) error {
		wrapped := fleetManager{mgr, provider}
		return errors.Join(setup(ctx, wrapped), operator.StartWith(ctx, wrapped.Start))
	}})
	expectPainting(t, c)
	NewWithT(t).Expect(provided.Load()).To(BeTrue())
}
