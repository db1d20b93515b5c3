package backing

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/inforce"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/blueprint"
	"github.com/steadyenv/steadyenv/internal/control/conversion"
	"github.com/steadyenv/steadyenv/internal/control/handover"
	"github.com/steadyenv/steadyenv/internal/control/plane"
	"github.com/steadyenv/steadyenv/internal/control/rewind"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/snapshot"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/control/webhooks"
	"github.com/steadyenv/steadyenv/internal/host/binaries"
	"github.com/steadyenv/steadyenv/internal/host/keeper"
)

// cleaningLimit is how long a kept cluster may take to become clean, before a fresh one replaces it.
const cleaningLimit = time.Minute

var serverNames = []string{binaries.Etcd, binaries.APIServer}

// kept is the backing of a cluster whose servers outlive this process, for the next start to take.
// This process reaches them through addresses of its own, and so can treat them as its own servers.
type kept struct {
	own
	registry *keeper.Registry
	group    *keeper.Group // nil unless this process holds one
	record   handover.Record
	hashes   map[string]string // of the blueprint's CRDs
	// writes follows what this holder writes to etcd after the revision since.
	writes    *store.Feed
	since     history.Revision
	endWrites context.CancelFunc
}

// openRegistry returns nil unless the cluster is to be kept.
func openRegistry(ctx context.Context, b *blueprint.Blueprint) (registry *keeper.Registry) {
	if b.Settings.Keep == 0 {
		return nil
	}
	err := plane.CheckKeepable(b.Env, b.Settings)
	if err == nil {
		registry, err = keeper.Open(b.Settings)
	}
	if err != nil {
		logs.Warn(ctx, "STEADYENV_KEEP is set, but this cluster will not be kept: %v", err)
		return nil
	}
	return registry
}

func (k *kept) Open(ctx context.Context) (_ *Opened, err error) {
	if k.Plane, err = plane.Prepare(ctx, k.planeConfig()); err != nil {
		return nil, err
	}
	identity, err := k.Plane.Identity()
	if err != nil {
		return nil, err
	}
	if k.hashes, err = snapshot.Hashes(k.PackedCRDs); err != nil {
		return nil, err
	}
	family := handover.Family(identity)
	var last handover.Record
	k.group, last = handover.TakeNearest(k.registry, family, k.hashes, k.Settings.Keep)
	if !slices.ContainsFunc(k.PackedCRDs.Objects(), conversion.Placeholder.Converts) {
		last.Endpoint = webhooks.Endpoint{}
	}
	k.record = last
	k.record.Note = nil // Close writes a new note when this holder lets go
	err = k.chooseAddress(last.Endpoint)
	if err == nil && k.group != nil {
		k.Enter(ctx, "taking kept cluster "+k.group.ID())
		err = k.takeOver(ctx, last)
		if freshServersMayHelp(ctx, err) {
			logs.Warn(ctx, "replacing kept cluster %s, which cannot be made clean: %v", k.group.ID(), err)
			err = errors.Join(k.Plane.Discard(ctx), k.group.End())
			k.group, k.Known = nil, nil
		}
	}
	if err == nil && k.group == nil {
		err = k.create(ctx, family)
	}
	if err == nil {
		k.since, err = k.Plane.Store.Head(ctx)
	}
	if err != nil {
		return nil, err
	}
	following, cancel := context.WithCancel(context.Background())
	k.writes, k.endWrites = k.Plane.Store.Follow(following, k.since, history.NewLog(""), func() {}), cancel
	return k.opened(), nil
}

// create starts servers in a new group, and then reaches them as any later holder will.
func (k *kept) create(ctx context.Context, family string) (err error) {
	k.record = handover.Record{Family: family, Started: time.Now()}
	if k.group, err = k.registry.Create(); err != nil {
		return err
	}
	cfg := k.planeConfig()
	cfg.Group, cfg.Dir = k.group, k.group.Dir
	lasting, err := plane.Prepare(ctx, cfg)
	if err != nil {
		return err
	}
	if err = k.linkLogs(); err == nil {
		err = k.launch(ctx, lasting)
	}
	if err != nil {
		return errors.Join(err, lasting.Stop(ctx))
	}
	if k.record.Servers, err = lasting.Leave(); err != nil {
		return err
	}
	if err := k.Plane.ChooseFrontPort(&k.record.Servers); err != nil {
		return err
	}
	if err := k.Plane.Front(ctx, k.group, k.record.Servers); err != nil {
		return err
	}
	return errors.Join(k.saveAsClean(ctx), k.group.RenewLease(k.record.TimeToKeep(k.Settings.Keep)))
}

// takeOver makes the group's cluster as good as new, with this blueprint's CRDs.
func (k *kept) takeOver(ctx context.Context, last handover.Record) (err error) {
	if err := errors.Join(k.Plane.ChooseFrontPort(&k.record.Servers), k.record.Write(k.group), k.linkLogs()); err != nil {
		return err
	}
	if err := k.Plane.Front(ctx, k.group, k.record.Servers); err != nil {
		return err
	}
	ctx, cancel := k.Plane.Bound(ctx)
	defer cancel()
	cleaning, cancel := poll.Within(ctx, cleaningLimit)
	defer cancel()
	rewinder, outdated := k.rewinder(), last.Outdated(k.hashes, k.PackedCRDs.Objects(), k.Address.Conversion())
	if k.Known, err = last.Clean(cleaning, k.group, rewinder, outdated); err != nil {
		return poll.WithCause(cleaning, err)
	}
	k.record.Index = rewinder.CRDs.Known()
	for _, name := range serverNames {
		if err := os.Truncate(k.group.Log(name), 0); err != nil {
			return err
		}
	}
	missing := k.PackedCRDs.Only(func(name string) bool { return last.CRDs[name] == "" || outdated.Has(name) })
	if len(missing)+len(outdated) > 0 {
		if missing, err = missing.Unpack(); err != nil {
			return err
		}
		if err := k.installCRDs(ctx, k.Plane, k.Address.Conversion().Fill(missing)); err != nil {
			return err
		}
		if err := k.saveAsClean(ctx); err != nil {
			return err
		}
	}
	k.Adopt = func(c *running.Cluster) {
		storage, _ := c.Storage() // a cluster whose flags put its data elsewhere is never kept
		storage.Rewinder.Inherit(rewinder.Behind())
		c.CRDs().Remember(k.record.Index)
	}
	return nil
}

// rewinder returns one that works on the plane directly, since there is no running cluster yet.
func (k *kept) rewinder() *rewind.Rewinder {
	p, index := k.Plane, crdstate.NewIndex(k.Plane.Clients)
	index.Remember(k.record.Index)
	return rewind.New(rewind.Cluster{
		Etcd: p.Store, Config: p.Admin, Prover: inforce.Prover{Clients: p.Clients, Flags: p.FlagValues}, CRDs: index,
		Converting: func(context.Context) bool { return false }, LeftAlone: func() []store.Key { return nil }, CRDsChanged: func() {},
	})
}

// saveAsClean makes the present state the one that the next holder gets.
func (k *kept) saveAsClean(ctx context.Context) error {
	version, err := ServerVersion(ctx, k.Plane.Clients)
	if err != nil {
		return err
	}
	if k.Known, err = k.rewinder().CaptureSince(ctx, k.Known); err != nil {
		return err
	}
	dir, _ := os.Getwd() // only a hint for people
	record := k.record
	record.Summary = fmt.Sprintf("Kubernetes %s, %d CRDs, from %s", version, len(k.hashes), dir)
	record.CRDs, record.Conversion = k.hashes, k.Address.Conversion()
	if record.Endpoint, err = k.Address.Endpoint(); err != nil {
		return err
	}
	if err := record.WriteWith(k.group, k.Known); err != nil {
		return err
	}
	k.record = record
	return nil
}

// linkLogs shows the servers' logs in this run's directory.
func (k *kept) linkLogs() (err error) {
	for _, name := range serverNames {
		link := filepath.Join(k.LogDir, name+".log")
		err = errors.Join(err, os.RemoveAll(link), os.Symlink(k.group.Log(name), link))
	}
	return err
}

// Close does not clean the cluster. The next holder does, since it must also be able to clean up after a holder that was killed.
func (k *kept) Close(ctx context.Context, c *running.Cluster) error {
	if k.group == nil {
		return k.own.Close(ctx, c)
	}
	healthy := k.record.StateFile != "" && !k.everStopped.Load()
	if k.writes != nil {
		healthy = healthy && k.Plane.Died() == nil
		if healthy && c != nil {
			storage, _ := c.Storage()
			k.record.Index, k.record.Note = c.CRDs().Known(), handover.NoteOf(ctx, k.writes, k.since, storage.Rewinder.Behind())
		}
		k.endWrites()
	}
	err := k.own.Close(ctx, c)
	if !healthy || k.record.Write(k.group) != nil {
		return errors.Join(err, k.group.End())
	}
	return errors.Join(err, k.group.Release(k.record.TimeToKeep(k.Settings.Keep)), k.registry.Trim(k.Settings.KeepMax))
}
