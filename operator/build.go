package operator

import (
	"context"
	"os/exec"
	"path/filepath"

	"github.com/steadyenv/steadyenv/internal/run/agent"
)

// Build builds the Package of a command ahead of [Exec], which then finds it ready. It needs no cluster.
// For a command with a Path, it checks that the binary exists.
func Build(ctx context.Context, cmd Command) error {
	_, err := cmd.executable(ctx)
	return err
}

// executable checks the command, and returns the absolute path of its binary.
func (cmd *Command) executable(ctx context.Context) (string, error) {
	if err := cmd.check(); err != nil {
		return "", err
	}
	if cmd.Package != "" {
		return agent.Build(ctx, agent.Source{Package: cmd.Package, Dir: cmd.Dir, Flags: cmd.BuildFlags, Progress: cmd.BuildProgress})
	}
	path, err := exec.LookPath(cmd.Path)
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}
