package settle

import (
	"errors"
	"slices"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/upstream"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/run/goroutines"
)

// RefuseStrangers returns an error if a controller that no operator owns is at work on the clusters, since nothing shows when that has finished.
// Either its informers watch through the test's config, or the clusters have no operator that the caller could be waiting for.
func RefuseStrangers(clusters []*running.Cluster) error {
	watched := slices.ContainsFunc(clusters, func(c *running.Cluster) bool { return c.Test().HasInformer() })
	const controller = upstream.ControllerPackage + "."
	if watched && goroutines.HasStray(controller, upstream.DelaysKeys) || len(running.ListAll(clusters, history.Operator)) == 0 && goroutines.HasStray(controller) {
		return errors.New("the suite has started a manager or a controller itself, and nothing shows when that has finished; " +
			"start it with StartOperator, or wait for it with Eventually")
	}
	return nil
}

// refuseToSkipNothing returns an error if no operator has timers that we can fire.
func (v view) refuseToSkipNothing() error {
	if slices.ContainsFunc(v, func(m member) bool { return m.Memory != nil }) {
		return nil
	}
	return errors.New("no operator runs in this process or has the agent, so there is no timer to fire and no clock to move; " +
		"start yours with StartOperator or as a Command's Package first, or give a reconciler that the test calls itself a fake clock")
}
