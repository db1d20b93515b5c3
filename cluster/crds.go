package cluster

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/control/blueprint"
	"github.com/steadyenv/steadyenv/internal/control/conversion"
	"github.com/steadyenv/steadyenv/internal/control/webhooks"
)

// InstallCRDs creates or updates CRDs as [Start] does, with the same conversion
// rewrite. When it returns, garbage collection and quotas work for them.
func (c *Cluster) InstallCRDs(ctx context.Context, sources ...crdinstall.Source) error {
	return c.do(ctx, "installing CRDs", func(ctx context.Context) error {
		crds, err := c.loadCRDs(ctx, sources)
		if err != nil {
			return err
		}
		return c.running.ChangeCRDs(ctx, func() error {
			return crdinstall.Install(ctx, c.running.Describe().Config, addressed(crds, c.running.Router().Address), c.installOptions())
		})
	})
}

// UninstallCRDs deletes CRDs with their objects, and returns when they are gone.
func (c *Cluster) UninstallCRDs(ctx context.Context, sources ...crdinstall.Source) error {
	return c.do(ctx, "uninstalling CRDs", func(ctx context.Context) error {
		crds, err := crdinstall.Load(ctx, sources...)
		if err != nil {
			return err
		}
		return c.running.ChangeCRDs(ctx, func() error {
			return crdinstall.Uninstall(ctx, c.running.Describe().Config, crds, c.installOptions())
		})
	})
}

func (r *resolved) installOptions() crdinstall.Options {
	return crdinstall.Options{Timeout: r.blueprint.CRDTimeout, Pause: r.blueprint.CRDPause}
}

// loadOwnCRDs keeps envtest's order of precedence, and puts Config.CRDs last.
func (r *resolved) loadOwnCRDs(ctx context.Context, sources []crdinstall.Source) ([]blueprint.CRD, error) {
	env := r.env
	paths := slices.Concat(env.CRDInstallOptions.Paths, env.CRDDirectoryPaths)
	if env.ErrorIfCRDPathMissing || env.CRDInstallOptions.ErrorIfPathMissing {
		for _, path := range paths {
			if _, err := os.Stat(path); err != nil {
				return nil, fmt.Errorf("CRD path %s: %w", path, err)
			}
		}
	}
	return r.loadCRDs(ctx, append([]crdinstall.Source{
		crdinstall.Objects(slices.Concat(env.CRDInstallOptions.CRDs, env.CRDs)...),
		crdinstall.Optional(crdinstall.Paths(paths...)),
	}, sources...))
}

func (r *resolved) loadCRDs(ctx context.Context, sources []crdinstall.Source) (crds []blueprint.CRD, err error) {
	loaded, err := crdinstall.Load(ctx, sources...)
	for _, crd := range loaded {
		crds = append(crds, blueprint.CRD{Object: crd.Object, Origin: crd.Origin})
	}
	r.conversion.Decide(ctx, crds)
	return crds, err
}

// addressed returns the CRDs with their conversion pointed at the address.
func addressed(crds []blueprint.CRD, a webhooks.Address) (out []crdinstall.CRD) {
	for _, crd := range crds {
		out = append(out, crdinstall.CRD{Object: conversion.Apply(crd, a.ConversionURL(), a.CA), Origin: crd.Origin})
	}
	return out
}

func objects(crds []crdinstall.CRD) (out []*crdstate.CRD) {
	for _, crd := range crds {
		out = append(out, crd.Object)
	}
	return out
}
