package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/envfill"
	"github.com/steadyenv/steadyenv/internal/control/outline"
	"github.com/steadyenv/steadyenv/internal/control/plane"
	"github.com/steadyenv/steadyenv/internal/control/snapshot"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/host/binaries"
	"github.com/steadyenv/steadyenv/internal/host/cache"
	"github.com/steadyenv/steadyenv/internal/host/slots"
)

// open brings up a control plane of our own.
func (o *own) open(ctx context.Context, s *starter) (_ *rest.Config, _ *kube.Clients, err error) {
	cfg := s.planeConfig()
	cfg.Addressed = s.tellEnv
	if o.plane, err = plane.Prepare(ctx, cfg); err != nil {
		return nil, nil, err
	}
	if err := o.launch(ctx, s, o.plane); err != nil {
		return nil, nil, err
	}
	o.watchServers()
	return o.plane.Admin, o.plane.Clients, nil
}

func (s *starter) planeConfig() plane.Config {
	return plane.Config{Env: s.env, Servers: s.blueprint.Servers, Settings: s.settings, Dir: s.dir.Path, LogDir: s.LogDir(), Addressed: func(*envtest.ControlPlane) {}}
}

func (s *starter) tellEnv(cp *envtest.ControlPlane) {
	s.filling.ControlPlane = cp
	envfill.Fill(s.env, s.filling)
}

func (s *starter) conversionAddress() snapshot.Run {
	return snapshot.Run{ConversionURL: s.router.ConversionURL(), ConversionCA: s.router.CA}
}

// launch starts a plane's servers in a start slot, from a snapshot if there is one.
func (o *own) launch(ctx context.Context, s *starter, p *plane.Plane) error {
	shape, err := p.Shape(ctx)
	if err != nil {
		return err
	}
	s.phase = "looking for a snapshot"
	snap, err := snapshot.Find(ctx, cache.Open(s.settings), shape, objects(s.crds), s.conversionAddress())
	if err != nil {
		return err
	}
	defer snap.Close()
	s.phase = "waiting for a start slot"
	release, err := slots.Acquire(ctx, s.settings.MaxStarts)
	if err != nil {
		return err
	}
	o.freeSlot = sync.OnceFunc(release)
	size := 0
	for _, crd := range s.crds {
		size += crd.Object.Size()
	}
	p.ExpectCRDs(size)
	l := &launcher{starter: s, plane: p, snap: snap}
	err = l.launch(ctx)
	if err != nil && snap.Found() && ctx.Err() == nil && !errors.As(err, new(finalRefusal)) {
		logs.Warn(ctx, "rebuilding a snapshot: %v", err)
		snap.Reject()
		if err = p.Discard(ctx); err == nil {
			err = l.launch(ctx)
		}
	}
	return err
}

// launcher takes the servers from nothing to serving the blueprint's CRDs.
type launcher struct {
	*starter
	plane *plane.Plane
	snap  *snapshot.Plan
}

// finalRefusal marks an error that a cold start would only repeat.
type finalRefusal struct{ error }

func (e finalRefusal) Unwrap() error { return e.error }

func (l *launcher) launch(ctx context.Context) error {
	var seed plane.Seed
	if l.snap.Found() {
		l.enter(ctx, "starting the servers from a snapshot")
		seed = func(ctx context.Context, etcd *store.Store) error {
			return l.snap.SeedBuiltIns(ctx, etcd, l.plane.Port())
		}
	} else {
		l.enter(ctx, "starting the servers")
	}
	if err := l.plane.Start(ctx, seed); err != nil {
		return err
	}
	ctx, cancel := l.plane.Bound(ctx)
	defer cancel()
	err := l.populate(ctx)
	// A request fails a moment before its server's exit is known.
	if err != nil && poll.Pause(ctx, 100*time.Millisecond) != nil {
		return cmp.Or(l.plane.Died(), err)
	}
	return err
}

// populate gives running servers their CRDs and built-in objects, and saves the result.
func (l *launcher) populate(ctx context.Context) error {
	version, err := serverVersion(ctx, l.plane.Clients)
	if err != nil {
		return err
	}
	if err := binaries.CheckSupported(version); err != nil {
		return finalRefusal{err}
	}
	if advice := binaries.EtcdAdvice(l.plane.EtcdVersion(), version); advice != "" {
		logs.Warn(ctx, "%s", advice)
	}
	if err := l.snap.CheckServer(version); err != nil {
		return err
	}
	if err := l.placeCRDs(ctx); err != nil {
		return err
	}
	l.phase = "waiting for the built-in objects"
	if err := l.plane.AwaitBootstrap(ctx, l.snap.Found()); err != nil {
		return err
	}
	ctx, cancel := poll.Within(ctx, operationLimit)
	defer cancel()
	if err := l.snap.Save(ctx, l.plane.Store, l.plane.Clients, version, objects(l.crds)); err != nil {
		logs.Warn(ctx, "no snapshot saved, so the next start is cold too: %v", err)
	}
	return nil
}

// placeCRDs restores the CRDs that the snapshot has, and installs the others.
func (l *launcher) placeCRDs(ctx context.Context) error {
	var restored, fresh []crdinstall.CRD
	for _, crd := range l.crds {
		if l.snap.Has(crd.Object.Name) {
			restored = append(restored, crd)
		} else {
			fresh = append(fresh, crd)
		}
	}
	if len(restored) == 0 {
		return l.installCRDs(ctx, fresh)
	}
	l.enter(ctx, fmt.Sprintf("restoring %d CRDs", len(restored)))
	return catch.Parallel(ctx, func(ctx context.Context) error {
		seeding, cancel := poll.Within(ctx, operationLimit)
		defer cancel()
		if err := l.snap.SeedCRDs(seeding, l.plane.Store); err != nil {
			return err
		}
		// The server learns of CRDs in order, so it sees a clash with a restored one.
		return l.installCRDs(ctx, fresh)
	}, func(ctx context.Context) error {
		ctx, cancel := poll.Within(ctx, operationLimit)
		defer cancel()
		return crdstate.AwaitServed(ctx, l.plane.Clients, objects(restored))
	})
}

func (l *launcher) installCRDs(ctx context.Context, fresh []crdinstall.CRD) error {
	if len(fresh) == 0 {
		return nil
	}
	l.enter(ctx, "installing CRDs")
	err := l.installOutlines(ctx, fresh)
	if err == nil {
		err = crdinstall.Install(ctx, l.plane.Admin, fresh, l.installOptions())
	}
	if err != nil {
		return finalRefusal{err}
	}
	return nil
}

func (l *launcher) installOutlines(ctx context.Context, crds []crdinstall.CRD) error {
	if !l.plane.Disposable() {
		return nil // the CRDs may exist already, with objects
	}
	var outlines []crdinstall.CRD
	for _, crd := range crds {
		if o := outline.Of(crd.Object); o != nil {
			outlines = append(outlines, crdinstall.CRD{Object: o, Origin: crd.Origin})
		}
	}
	quiet := logr.NewContext(ctx, logr.Discard())
	if err := crdinstall.Install(quiet, l.plane.Admin, outlines, crdinstall.Options{Timeout: l.blueprint.CRDTimeout}); err != nil {
		return err
	}
	for _, o := range outlines {
		if err := outline.ClearGeneration(ctx, l.plane.Store, o.Object.Name); err != nil {
			return err
		}
	}
	return nil
}
