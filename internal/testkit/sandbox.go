package testkit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/host/keeper"
)

// Sandbox points this process's temporary files and cache at a new directory,
// which it returns, and forbids downloads.
func Sandbox() (string, error) {
	dir, err := os.MkdirTemp("", "se-test-")
	if err != nil {
		return "", err
	}
	return dir, errors.Join(os.Setenv("TMPDIR", dir), os.Setenv("STEADYENV_CACHE", filepath.Join(dir, "cache")), os.Setenv("STEADYENV_OFFLINE", "1"),
		os.Setenv("STEADYENV_KEEP_DIR", filepath.Join(dir, "kept")))
}

// AwaitNoProcess waits until no process has dir in its command line.
func AwaitNoProcess(dir string) error {
	ctx, cancel := poll.Within(context.Background(), 30*time.Second)
	defer cancel()
	return poll.Until(ctx, func(context.Context) error {
		left, err := Processes(dir + string(filepath.Separator))
		if len(left) > 0 {
			return fmt.Errorf("processes are left: %v", left)
		}
		return err
	})
}

// Leftovers returns an error if a process or directory of a cluster is left in dir.
func Leftovers(dir string) error {
	err := AwaitNoProcess(dir)
	for _, pattern := range []string{"steadyenv-run-*", "envtest-*", "k8s_test_framework_*"} {
		if left, _ := filepath.Glob(filepath.Join(dir, pattern)); len(left) > 0 {
			err = errors.Join(err, fmt.Errorf("directories are left: %q", left))
		}
	}
	return err
}

// KeptClusters returns the clusters in this process's STEADYENV_KEEP_DIR.
func KeptClusters() []*keeper.Group {
	s, _ := settings.Read() // a test may have set a bad value elsewhere
	registry, err := keeper.Open(s)
	if err != nil {
		return nil
	}
	return registry.List()
}

// EndKeptClusters ends the kept clusters that nobody holds.
func EndKeptClusters() (err error) {
	for _, g := range KeptClusters() {
		_, failed := g.Retire()
		err = errors.Join(err, failed)
	}
	return err
}
