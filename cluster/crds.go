package cluster

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/control/blueprint"
)

// InstallCRDs creates or updates CRDs as [Start] does, with the same conversion
// rewrite. When it returns, garbage collection and quotas work for them.
func (c *Cluster) InstallCRDs(ctx context.Context, sources ...crdinstall.Source) error {
	return c.do(ctx, "installing CRDs", func(ctx context.Context) error {
		crds, err := c.loadCRDs(c.running.Loading(ctx), sources)
		if err != nil {
			return err
		}
		return c.running.ChangeCRDs(ctx, func() error {
			return crdinstall.Install(ctx, c.running.Describe().Config, c.running.Router().Conversion().Fill(crds), c.blueprint.Install)
		})
	})
}

// UninstallCRDs deletes CRDs with their objects, and returns when they are gone.
func (c *Cluster) UninstallCRDs(ctx context.Context, sources ...crdinstall.Source) error {
	return c.do(ctx, "uninstalling CRDs", func(ctx context.Context) error {
		crds, err := crdinstall.Load(c.running.Loading(ctx), sources...)
		if err != nil {
			return err
		}
		return c.running.ChangeCRDs(ctx, func() error {
			return crdinstall.Uninstall(ctx, c.running.Describe().Config, crds, c.blueprint.Install)
		})
	})
}

// loadOwnCRDs keeps envtest's order of precedence, and puts Config.CRDs last.
func (r *resolved) loadOwnCRDs(ctx context.Context, sources []crdinstall.Source) (blueprint.CRDs, error) {
	env := r.blueprint.Env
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

func (r *resolved) loadCRDs(ctx context.Context, sources []crdinstall.Source) (blueprint.CRDs, error) {
	crds, err := crdinstall.Load(ctx, sources...)
	return crds, cmp.Or(err, r.conversion.Apply(ctx, crds))
}
