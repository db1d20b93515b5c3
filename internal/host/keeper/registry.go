// Package keeper has groups of processes that outlive the one that started
// them, are held by one process at a time, and end by themselves.
//
// A group has a private directory. Each of its processes holds a lock on a file
// there, which shows that it lives, and the holder has one too. A shell script,
// the keeper, ends the group when nobody has held it for long enough.
package keeper

import (
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/host/workdir"
)

// Registry is the directory with one user's groups.
type Registry struct{ dir string }

// longestDir leaves room for a group's name and a socket's in the 104 bytes that a socket's path may have.
const longestDir = 80

// Open makes the directory if need be, and refuses one that another user could have written to.
func Open(s settings.Settings) (*Registry, error) {
	if runtime.GOOS == "windows" {
		return nil, errors.New("clusters cannot be kept on Windows")
	}
	base, err := workdir.Shared()
	if s.KeepDir != "" {
		if base, err = filepath.Abs(s.KeepDir); err == nil {
			err = workdir.Own(base)
		}
	}
	if err != nil {
		return nil, err
	}
	// Containers may share a directory, and process ids and ports mean nothing in another.
	processes, _ := os.Readlink("/proc/self/ns/pid") // only Linux has namespaces
	network, _ := os.Readlink("/proc/self/ns/net")
	dir := filepath.Join(base, fmt.Sprintf("kept-%08x", crc32.ChecksumIEEE([]byte(processes+network))))
	if len(dir) > longestDir {
		return nil, fmt.Errorf("the path %s is too long for a socket in it; set STEADYENV_KEEP_DIR to a shorter one", dir)
	}
	return &Registry{dir}, workdir.Claim(dir)
}

// Create returns a new group, which the caller holds. Until [Group.RenewLease] or
// [Group.Release] says otherwise, it ends with the caller.
func (r *Registry) Create() (*Group, error) {
	// List passes over names that begin with a dot, and so never meets a new group before it has its holder.
	staging, err := os.MkdirTemp(r.dir, ".")
	if err != nil {
		return nil, err
	}
	g := &Group{Dir: staging}
	if !g.lock() {
		return nil, errors.Join(fmt.Errorf("cannot lock a file in %s", staging), os.RemoveAll(staging))
	}
	dir := filepath.Join(r.dir, strings.ToLower(rand.Text()[:8]))
	if err = os.Rename(staging, dir); err == nil {
		g.Dir = dir
		err = g.RenewLease(0)
	}
	if err == nil {
		err = g.startKeeper()
	}
	if err != nil {
		return nil, errors.Join(err, g.End())
	}
	return g, nil
}

// List returns the groups, most recently used first. It ends those whose keeper has been killed.
func (r *Registry) List() (groups []*Group) {
	entries, _ := os.ReadDir(r.dir) // Open has made the directory, so an error means that it is gone with all its groups
	used := map[*Group]time.Time{}
	for _, entry := range entries {
		g := &Group{Dir: filepath.Join(r.dir, entry.Name())}
		switch {
		case strings.HasPrefix(entry.Name(), ".") || !entry.IsDir():
		case g.alive(keeperName) || !g.lock():
			groups, used[g] = append(groups, g), g.leaseWritten()
		default:
			_ = g.End() // the next List tries again
		}
	}
	slices.SortFunc(groups, func(a, b *Group) int { return used[b].Compare(used[a]) })
	return groups
}

// Trim ends the least recently used groups that nobody holds, until at most so many of those are left.
func (r *Registry) Trim(most int) (err error) {
	free := slices.DeleteFunc(r.List(), func(g *Group) bool { return g.Status().Holder != 0 })
	for _, g := range free[min(most, len(free)):] {
		if g.lock() {
			err = errors.Join(err, g.End())
		}
	}
	return err
}
