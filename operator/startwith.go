package operator

import (
	"context"
	"errors"

	"github.com/steadyenv/steadyenv/internal/run/replica"
)

// StartWith has start called in place of the manager's Start. It is for a manager
// that wraps the one given to Setup, such as multicluster-runtime's, and must be
// called in Setup with its context. start must call the wrapped manager's Start.
func StartWith(setup context.Context, start func(context.Context) error) error {
	r := replica.Of(setup)
	if r == nil || start == nil {
		return errors.New("StartWith needs the context that was given to Setup, and a function")
	}
	return r.StartWith(start)
}
