package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/cache"
	"github.com/steadyenv/steadyenv/internal/child"
	"github.com/steadyenv/steadyenv/internal/controllers"
	"github.com/steadyenv/steadyenv/internal/crdstate"
	"github.com/steadyenv/steadyenv/internal/failure"
	"github.com/steadyenv/steadyenv/internal/logs"
	"github.com/steadyenv/steadyenv/internal/outline"
	"github.com/steadyenv/steadyenv/internal/plane"
	"github.com/steadyenv/steadyenv/internal/poll"
	"github.com/steadyenv/steadyenv/internal/rewind"
	"github.com/steadyenv/steadyenv/internal/slots"
	"github.com/steadyenv/steadyenv/internal/snapshot"
)

// launch brings up a control plane of our own.
func (s *starter) launch(ctx context.Context) (err error) {
	p := s.plan
	if s.plane, err = plane.Prepare(p.Env, p.binaries, p.settings, s.site.Dir, s.site.LogDir); err != nil {
		return err
	}
	shape, err := s.plane.Shape()
	if err != nil {
		return err
	}
	s.phase = "looking for a snapshot"
	address := s.site.Router.Address
	snap, err := snapshot.Find(ctx, cache.Open(p.settings), shape, objects(p.crds),
		snapshot.Run{Prefix: s.plane.Prefix(), ConversionURL: address.ConversionURL(), ConversionCA: address.CA})
	if err != nil {
		return err
	}
	defer snap.Close()
	s.phase = "waiting for a start slot"
	release, err := slots.Acquire(ctx, p.settings.MaxStarts)
	if err != nil {
		return err
	}
	defer release()

	version, err := s.startServers(ctx, snap)
	if errors.Is(err, snapshot.ErrForeign) {
		logs.Warn(ctx, "rebuilding a snapshot: %v", err)
		snap.Reject()
		if err = s.plane.Discard(ctx); err == nil {
			version, err = s.startServers(ctx, snap)
		}
	}
	if err != nil {
		return err
	}
	for _, server := range s.plane.Servers() {
		go s.reportDeath(server)
	}
	ctx, cancel := s.plane.Bound(ctx)
	defer cancel()
	if err := s.furnish(ctx, snap, version); err != nil {
		// A request fails a moment before its server's exit is known.
		if poll.Pause(ctx, 100*time.Millisecond) != nil && s.plane.Died() != nil {
			return s.plane.Died()
		}
		return err
	}
	return nil
}

func (s *starter) startServers(ctx context.Context, snap *snapshot.Plan) (version string, err error) {
	var seed plane.Seed
	if snap.Found() {
		s.enter(ctx, "starting the servers from a snapshot")
		seed = func(ctx context.Context, etcd *clientv3.Client) error {
			return snap.SeedBuiltIns(ctx, etcd, s.plan.Env.ControlPlane.APIServer.Port)
		}
	} else {
		s.enter(ctx, "starting the servers")
	}
	if err := s.plane.Start(ctx, seed); err != nil {
		return "", err
	}
	if version, err = serverVersion(ctx, s.plane.Clients); err != nil {
		return "", err
	}
	return version, snap.CheckServer(version)
}

func (c *Cluster) reportDeath(server *child.Process) {
	if err := server.Wait(); err != nil {
		err = fmt.Errorf("cluster %q: %w", c.Name(), err)
		c.site.Failures.Add(err)
		c.end(err)
	}
}

// furnish gives running servers all that the configuration asks for.
func (s *starter) furnish(ctx context.Context, snap *snapshot.Plan, version string) (err error) {
	if err := s.connect(s.plane.Config, s.plane.Clients); err != nil {
		return err
	}
	if err := s.placeCRDs(ctx, snap); err != nil {
		return err
	}
	s.phase = "waiting for the built-in objects"
	if err := s.plane.AwaitBootstrap(ctx, snap.Found()); err != nil {
		return err
	}
	ctx, cancel := poll.Within(ctx, operationLimit)
	defer cancel()
	if err := snap.Save(ctx, s.plane.Etcd, s.site.Clients, version, objects(s.plan.crds)); err != nil {
		logs.Warn(ctx, "no snapshot saved, so the next start is cold too: %v", err)
	}
	// Controllers come before webhooks, which nobody serves yet.
	if len(s.plan.controllers) > 0 {
		s.enter(ctx, "starting the controllers")
		s.controllers, err = controllers.Start(ctx, controllers.Config{
			Binary: s.plan.controllerManager, Names: s.plan.controllers,
			Admin: s.site.Config, Clients: s.site.Clients, CRDs: s.site.CRDs, Failures: s.site.Failures,
			SigningKey: s.plane.Flag("service-account-signing-key-file"), Dir: s.site.Dir, LogDir: s.site.LogDir,
		})
		if err != nil {
			return err
		}
	}
	if err := s.installWebhooks(ctx); err != nil || !s.plane.OwnsStorage() {
		return err
	}
	s.phase = "taking the first checkpoint"
	s.rewinder = rewind.New(rewind.Cluster{
		Etcd: s.plane.Etcd, Prefix: s.plane.Prefix(), Config: s.site.Config, Clients: s.site.Clients, CRDs: s.site.CRDs,
		Converting: s.site.Router.Converting,
	})
	s.initial, err = s.rewinder.Capture(ctx)
	s.checkpoint = s.initial
	return err
}

// placeCRDs restores the CRDs that the snapshot has, and installs the others.
func (s *starter) placeCRDs(ctx context.Context, snap *snapshot.Plan) error {
	var restored, fresh []crdinstall.CRD
	for _, crd := range s.plan.crds {
		if snap.Has(crd.Object.Name) {
			restored = append(restored, crd)
		} else {
			fresh = append(fresh, crd)
		}
	}
	if len(restored) == 0 {
		return s.installCRDs(ctx, fresh)
	}
	s.enter(ctx, fmt.Sprintf("restoring %d CRDs", len(restored)))
	return failure.Parallel(ctx, func(ctx context.Context) error {
		seeding, cancel := poll.Within(ctx, operationLimit)
		defer cancel()
		if err := snap.SeedCRDs(seeding, s.plane.Etcd); err != nil {
			return err
		}
		// The server learns of CRDs in order, so it sees a clash with a restored one.
		return s.installCRDs(ctx, fresh)
	}, func(ctx context.Context) error {
		ctx, cancel := poll.Within(ctx, operationLimit)
		defer cancel()
		return crdstate.AwaitServed(ctx, s.site.Clients, objects(restored))
	})
}

func (s *starter) installCRDs(ctx context.Context, fresh []crdinstall.CRD) error {
	if len(fresh) == 0 {
		return nil
	}
	s.enter(ctx, "installing CRDs")
	if err := s.installOutlines(ctx, fresh); err != nil {
		return err
	}
	return crdinstall.Install(ctx, s.site.Config, fresh, s.plan.Install)
}

func (s *starter) installOutlines(ctx context.Context, crds []crdinstall.CRD) error {
	if !s.plane.Disposable() {
		return nil // the CRDs may exist already, with objects
	}
	var outlines []crdinstall.CRD
	for _, crd := range crds {
		if o := outline.Of(crd.Object); o != nil {
			outlines = append(outlines, crdinstall.CRD{Object: o, Origin: crd.Origin})
		}
	}
	quiet := logr.NewContext(ctx, logr.Discard())
	if err := crdinstall.Install(quiet, s.site.Config, outlines, crdinstall.Options{Timeout: s.plan.Install.Timeout}); err != nil {
		return err
	}
	for _, o := range outlines {
		if err := outline.Uncount(ctx, s.plane.Etcd, s.plane.Prefix(), o.Object.Name); err != nil {
			return err
		}
	}
	return nil
}
