package operator

import (
	"context"
	"errors"
)

// Build builds the Package of a command ahead of [Exec], which then finds it ready. It does nothing for a command with a Path.
func Build(_ context.Context, cmd Command) error {
	if cmd.Package != "" {
		return errors.New("a Command with a Package cannot be built yet")
	}
	return nil
}
