package backing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"

	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/blueprint"
	"github.com/steadyenv/steadyenv/internal/control/outline"
	"github.com/steadyenv/steadyenv/internal/control/plane"
	"github.com/steadyenv/steadyenv/internal/control/snapshot"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/host/binaries"
	"github.com/steadyenv/steadyenv/internal/host/cache"
	"github.com/steadyenv/steadyenv/internal/host/slots"
)

// finalRefusal marks an error that fresh servers would only repeat.
type finalRefusal struct{ error }

func (e finalRefusal) Unwrap() error { return e.error }

// freshServersMayHelp reports whether a start from a snapshot or a kept cluster has failed in a way that a cold one may not.
func freshServersMayHelp(ctx context.Context, err error) bool {
	return err != nil && ctx.Err() == nil && !errors.As(err, new(finalRefusal))
}

// launch waits for a start slot and starts a plane's servers, from a snapshot if there is one.
func (o *own) launch(ctx context.Context, p *plane.Plane) error {
	shape, err := p.Shape(ctx)
	if err != nil {
		return err
	}
	whole, err := o.unpackCRDs()
	if err != nil {
		return err
	}
	o.EnterQuietly("looking for a snapshot")
	snap, err := snapshot.Find(ctx, cache.Open(o.Settings), shape, whole, o.Address.Conversion())
	if err != nil {
		return err
	}
	defer snap.Close()
	o.EnterQuietly("waiting for a start slot")
	release, err := slots.Acquire(ctx, o.Settings.MaxStarts)
	if err != nil {
		return err
	}
	o.FreeSlot = sync.OnceFunc(release)
	size := 0
	for _, crd := range o.crds {
		size += crd.Object.Size()
	}
	p.ExpectCRDs(size)
	err = o.startServers(ctx, p, snap)
	if !snap.Found() || !freshServersMayHelp(ctx, err) {
		return err
	}
	logs.Warn(ctx, "rebuilding a snapshot: %v", err)
	snap.Reject()
	if err := p.Discard(ctx); err != nil {
		return err
	}
	return o.startServers(ctx, p, snap)
}

func (o *own) startServers(ctx context.Context, p *plane.Plane, snap *snapshot.Plan) error {
	phase, seed := "starting the servers", plane.Seed(nil)
	if snap.Found() {
		phase += " from a snapshot"
		seed = func(ctx context.Context, etcd *store.Store) error { return snap.SeedBuiltIns(ctx, etcd, p.Port()) }
	}
	o.Enter(ctx, phase)
	if err := p.Start(ctx, seed); err != nil {
		return err
	}
	ctx, cancel := p.Bound(ctx)
	defer cancel()
	err := o.populate(ctx, p, snap)
	// A request fails a moment before its server's exit is known.
	if err != nil && poll.Pause(ctx, 100*time.Millisecond) != nil {
		return cmp.Or(p.Died(), err)
	}
	return err
}

// populate gives running servers their CRDs and built-in objects, and saves the result.
func (o *own) populate(ctx context.Context, p *plane.Plane, snap *snapshot.Plan) error {
	version, err := ServerVersion(ctx, p.Clients)
	if err != nil {
		return err
	}
	if err := binaries.CheckSupported(version); err != nil {
		return finalRefusal{err}
	}
	if advice := binaries.EtcdAdvice(p.EtcdVersion, version); advice != "" {
		return finalRefusal{errors.New(advice)}
	}
	if err := snap.CheckServer(version); err != nil {
		return err
	}
	if err := o.placeCRDs(ctx, p, snap); err != nil {
		return err
	}
	o.EnterQuietly("waiting for the built-in objects")
	if err := p.AwaitBootstrap(ctx, snap.Found()); err != nil {
		return err
	}
	ctx, cancel := poll.Within(ctx, operationLimit)
	defer cancel()
	if err := snap.Save(ctx, p.Store, p.Clients, version, o.crds.Objects()); err != nil {
		logs.Warn(ctx, "no snapshot saved, so the next start is cold too: %v", err)
	}
	return nil
}

// placeCRDs restores the CRDs that the snapshot has, and installs the others.
func (o *own) placeCRDs(ctx context.Context, p *plane.Plane, snap *snapshot.Plan) error {
	restored, fresh := o.crds.Only(snap.Has), o.crds.Only(func(name string) bool { return !snap.Has(name) })
	if len(restored) == 0 {
		return o.installCRDs(ctx, p, fresh)
	}
	o.Enter(ctx, fmt.Sprintf("restoring %d CRDs", len(restored)))
	return catch.Parallel(ctx, func(ctx context.Context) error {
		seeding, cancel := poll.Within(ctx, operationLimit)
		defer cancel()
		if err := snap.SeedCRDs(seeding, p.Store); err != nil {
			return err
		}
		// The new CRDs follow the restored ones. The server learns of CRDs in order, and so notices if a new one's names are taken.
		return o.installCRDs(ctx, p, fresh)
	}, func(ctx context.Context) error {
		ctx, cancel := poll.Within(ctx, operationLimit)
		defer cancel()
		return crdstate.AwaitServed(ctx, p.Clients, restored.Objects())
	})
}

func (o *own) installCRDs(ctx context.Context, p *plane.Plane, crds blueprint.CRDs) error {
	if len(crds) == 0 {
		return nil
	}
	o.Enter(ctx, "installing CRDs")
	var outlines blueprint.CRDs
	for _, crd := range crds {
		// Outlines are for an empty etcd only. In the user's own data the CRD may exist already, and have objects.
		if object := outline.Of(crd.Object); object != nil && p.BeginsEmpty() {
			outlines = append(outlines, crdinstall.CRD{Object: object, Origin: crd.Origin})
		}
	}
	err := crdinstall.Install(logr.NewContext(ctx, logr.Discard()), p.Admin, outlines, o.Install)
	for i := 0; err == nil && i < len(outlines); i++ {
		err = outline.ClearGeneration(ctx, p.Store, outlines[i].Object.Name)
	}
	if err == nil {
		err = crdinstall.Install(ctx, p.Admin, crds, o.Install)
	}
	if err != nil {
		return finalRefusal{err}
	}
	return nil
}
