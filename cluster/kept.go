package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/inforce"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/handover"
	"github.com/steadyenv/steadyenv/internal/control/plane"
	"github.com/steadyenv/steadyenv/internal/control/rewind"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/host/binaries"
	"github.com/steadyenv/steadyenv/internal/host/keeper"
)

// cleaningLimit is how long a kept cluster may take to become clean, before a fresh one replaces it.
const cleaningLimit = time.Minute

var serverNames = []string{binaries.Etcd, binaries.APIServer}

// kept is the backing of a cluster whose servers outlive this process, for the next start to take.
type kept struct {
	*own
	group  *keeper.Group // nil unless this process holds one
	record handover.Record
	// behind has the caches that the cleaning could not wait for.
	behind []rewind.CacheMark
	// writes follows this holder's, from the revision since on.
	writes    *store.Feed
	since     history.Revision
	endWrites context.CancelFunc
	// spoilt is set once the API server has been stopped.
	spoilt atomic.Bool
}

func (k *kept) open(ctx context.Context, s *starter) (_ *rest.Config, _ *kube.Clients, err error) {
	cfg := s.planeConfig()
	cfg.Kept = true
	if k.plane, err = plane.Prepare(ctx, cfg); err != nil {
		return nil, nil, err
	}
	identity, err := k.plane.Identity()
	if err != nil {
		return nil, nil, err
	}
	hashes, err := s.conversionAddress().Hashes(objects(s.crds))
	if err != nil {
		return nil, nil, err
	}
	family := handover.Family(identity)
	if k.group = handover.TakeNearest(s.registry, family, hashes, s.settings.Keep); k.group != nil {
		s.enter(ctx, "taking kept cluster "+k.group.ID())
		if err = k.takeOver(ctx, s, hashes); err != nil && ctx.Err() == nil && !errors.As(err, new(finalRefusal)) {
			logs.Warn(ctx, "replacing kept cluster %s, which cannot be made clean: %v", k.group.ID(), err)
			err = errors.Join(k.plane.Discard(ctx), k.group.End())
			k.group = nil
		}
	}
	if err == nil && k.group == nil {
		err = k.create(ctx, s, family, hashes)
	}
	if err == nil {
		k.since, err = k.plane.Store.Head(ctx)
	}
	if err != nil {
		return nil, nil, err
	}
	following, cancel := context.WithCancel(context.Background())
	k.writes, k.endWrites = k.plane.Store.Follow(following, k.since, history.NewLog("")), cancel
	s.tellEnv(k.plane.ControlPlane())
	k.watchServers()
	return k.plane.Admin, k.plane.Clients, nil
}

// create starts servers in a new group, and then reaches them as any later holder will.
func (k *kept) create(ctx context.Context, s *starter, family string, hashes map[string]string) (err error) {
	k.record = handover.Record{Family: family, Started: time.Now()}
	if k.group, err = s.registry.Create(); err != nil {
		return err
	}
	cfg := s.planeConfig()
	cfg.Kept, cfg.Group, cfg.Dir = true, k.group, k.group.Dir
	lasting, err := plane.Prepare(ctx, cfg)
	if err != nil {
		return err
	}
	if err = k.linkLogs(s); err == nil {
		err = k.launch(ctx, s, lasting)
	}
	if err != nil {
		return errors.Join(err, lasting.Stop(ctx))
	}
	if k.record.Servers, err = lasting.Leave(); err != nil {
		return err
	}
	if err := k.plane.ChooseFrontPort(&k.record.Servers); err != nil {
		return err
	}
	if err := k.plane.Front(ctx, k.group, k.record.Servers); err != nil {
		return err
	}
	return errors.Join(k.saveAsClean(ctx, s, hashes), k.group.Hold(k.record.TimeToKeep(s.settings.Keep)))
}

// takeOver makes the group's cluster as good as new, with this configuration's CRDs.
func (k *kept) takeOver(ctx context.Context, s *starter, hashes map[string]string) (err error) {
	last, err := handover.Read(k.group)
	if err != nil {
		return err
	}
	k.record = last
	k.record.Note = nil // until this holder has let go
	if err := errors.Join(k.plane.ChooseFrontPort(&k.record.Servers), k.record.Write(k.group), k.linkLogs(s)); err != nil {
		return err
	}
	if slices.ContainsFunc(objects(s.crds), s.conversionAddress().Converts) {
		if err := s.chooseWebhookAddress(last.Endpoint); err != nil {
			return err
		}
	}
	if err := k.plane.Front(ctx, k.group, k.record.Servers); err != nil {
		return err
	}
	ctx, cancel := k.plane.Bound(ctx)
	defer cancel()
	cleaning, cancel := poll.Within(ctx, cleaningLimit)
	defer cancel()
	rewinder, outdated := k.rewinder(), last.Outdated(hashes, objects(s.crds), s.conversionAddress())
	if s.known, err = last.Clean(cleaning, k.group, rewinder, outdated); err != nil {
		return poll.WithCause(cleaning, err)
	}
	k.behind, k.record.Index = rewinder.Behind(), rewinder.CRDs.Known()
	for _, name := range serverNames {
		if err := os.Truncate(k.group.Log(name), 0); err != nil {
			return err
		}
	}
	missing := slices.DeleteFunc(slices.Clone(s.crds), func(crd crdinstall.CRD) bool {
		return last.CRDs[crd.Object.Name] != "" && !outdated.Has(crd.Object.Name)
	})
	if len(missing)+len(outdated) == 0 {
		return nil
	}
	if err := (&launcher{starter: s, plane: k.plane}).installCRDs(ctx, missing); err != nil {
		return err
	}
	return k.saveAsClean(ctx, s, hashes)
}

// rewinder is for the time before the running cluster has one.
func (k *kept) rewinder() *rewind.Rewinder {
	p, index := k.plane, crdstate.NewIndex(k.plane.Clients)
	index.Remember(k.record.Index)
	return rewind.New(rewind.Cluster{
		Etcd: p.Store, Config: p.Admin, Prover: inforce.Prover{Clients: p.Clients, Flags: p.FlagValues}, CRDs: index,
		Converting: func(context.Context) bool { return false }, LeftAlone: func() []store.Key { return nil }, CRDsChanged: func() {},
	})
}

// saveAsClean makes the present state the one that the next holder gets.
func (k *kept) saveAsClean(ctx context.Context, s *starter, hashes map[string]string) error {
	version, err := serverVersion(ctx, k.plane.Clients)
	if err != nil {
		return err
	}
	if s.known, err = k.rewinder().CaptureSince(ctx, s.known); err != nil {
		return err
	}
	dir, _ := os.Getwd() // only a hint for people
	record := k.record
	record.Summary = fmt.Sprintf("Kubernetes %s, %d CRDs, from %s", version, len(hashes), dir)
	record.CRDs, record.Conversion = hashes, s.conversionAddress()
	if record.Endpoint, err = s.router.Endpoint(); err != nil {
		return err
	}
	if err := record.WriteWith(k.group, s.known); err != nil {
		return err
	}
	k.record = record
	return nil
}

// linkLogs shows the servers' logs in this run's directory.
func (k *kept) linkLogs(s *starter) (err error) {
	for _, name := range serverNames {
		link := filepath.Join(s.LogDir(), name+".log")
		err = errors.Join(err, os.RemoveAll(link), os.Symlink(k.group.Log(name), link))
	}
	return err
}

func (k *kept) equip(ctx context.Context, s *starter) error {
	storage, _ := s.running.Storage() // flags that would refuse it are not kept
	storage.Rewinder.Inherit(k.behind)
	s.running.CRDs().Remember(k.record.Index)
	return k.own.equip(ctx, s)
}

func (k *kept) SetAPIServer(ctx context.Context, up bool) (changed bool, err error) {
	if !up {
		k.spoilt.Store(true)
	}
	return k.own.SetAPIServer(ctx, up)
}

// close leaves the cleaning to the next holder, which must be able to do it anyway.
func (k *kept) close(ctx context.Context) error {
	if k.group == nil {
		return k.own.close(ctx)
	}
	healthy := k.record.StateFile != "" && !k.spoilt.Load()
	if k.writes != nil {
		if healthy = healthy && k.plane.Died() == nil; healthy && k.cluster.running != nil {
			storage, _ := k.cluster.running.Storage()
			k.record.Index = k.cluster.running.CRDs().Known()
			k.record.Note = handover.NoteOf(ctx, k.writes, k.since, storage.Rewinder.Behind())
		}
		k.endWrites()
	}
	err, s := k.own.close(ctx), k.cluster.settings
	if !healthy || k.record.Write(k.group) != nil {
		return errors.Join(err, k.group.End())
	}
	return errors.Join(err, k.group.Release(k.record.TimeToKeep(s.Keep)), k.cluster.registry.Trim(s.KeepMax))
}
