package keeper

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/host/child"
	"github.com/steadyenv/steadyenv/internal/host/filelock"
	"github.com/steadyenv/steadyenv/internal/host/workdir"
)

const (
	keeperName = "keeper"
	// pidSuffix ends the name of the file that has a process's id, and that it holds locked.
	pidSuffix = ".pid"
)

// Group is a directory and the processes that belong to it.
type Group struct {
	Dir  string
	held *flock.Flock
}

// ID returns a short name for people.
func (g *Group) ID() string { return filepath.Base(g.Dir) }

func (g *Group) path(name string) string { return filepath.Join(g.Dir, name) }

// Log returns the file to which one of the group's processes writes.
func (g *Group) Log(name string) string { return g.path(name + ".log") }

// WriteFile replaces a file in the group's directory, so that readers never see a part of it.
func (g *Group) WriteFile(name string, content []byte) error {
	return workdir.WriteFile(g.path(name), content, 0o600)
}

// ReadFile reads a file in the group's directory.
func (g *Group) ReadFile(name string) ([]byte, error) { return os.ReadFile(g.path(name)) }

func (g *Group) alive(name string) bool { return filelock.Taken(g.path(name + pidSuffix)) }

// pid returns 0 for a process that was never started.
func (g *Group) pid(name string) int {
	text, _ := g.ReadFile(name + pidSuffix)
	pid, _ := strconv.Atoi(string(text))
	return pid
}

func (g *Group) members() (names []string) {
	entries, _ := os.ReadDir(g.Dir) // a group that is gone has none
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), pidSuffix); ok && g.alive(name) {
			names = append(names, name)
		}
	}
	return names
}

func (g *Group) startKeeper() error {
	shell, err := child.Shell()
	if err != nil {
		return err
	}
	return g.spawn(child.Spec{Name: keeperName, Path: shell, Args: []string{"-c", keeperScript, "steadyenv-keeper", g.Dir}, Log: os.DevNull}, 0)
}

// Start runs a process in the group, in the group's directory and with its output in [Group.Log].
func (g *Group) Start(spec child.Spec) (*child.Process, error) {
	spec.Log = g.Log(spec.Name)
	if err := g.spawn(spec, g.pid(keeperName)); err != nil {
		return nil, fmt.Errorf("starting %s: %w", spec.Name, err)
	}
	return g.Adopt(spec.Name)
}

// Adopt follows one of the group's processes.
func (g *Group) Adopt(name string) (*child.Process, error) {
	pid := g.pid(name)
	if pid <= 0 {
		return nil, fmt.Errorf("%s has never been started", name)
	}
	return child.Adopt(name, pid, g.Log(name), func() bool { return g.alive(name) })
}

// End kills the processes of a group that the caller holds, and removes its directory.
func (g *Group) End() error {
	defer g.held.Close()
	// While a member lives, no other process can have the id of their process group.
	if leader := g.pid(keeperName); leader > 1 && len(g.members()) > 0 {
		killGroup(leader)
	}
	ctx, cancel := poll.Within(context.Background(), 30*time.Second)
	defer cancel()
	return poll.Until(ctx, func(context.Context) error {
		if left := g.members(); len(left) > 0 {
			return fmt.Errorf("%s in %s has not ended", left[0], g.Dir)
		}
		return os.RemoveAll(g.Dir)
	})
}
