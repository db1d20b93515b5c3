package cluster

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/conversion"
	"github.com/steadyenv/steadyenv/internal/crdstate"
)

// InstallCRDs creates or updates CRDs as [Start] does, with the same conversion
// rewrite. When it returns, garbage collection and quotas work for them.
func (c *Cluster) InstallCRDs(ctx context.Context, sources ...crdinstall.Source) error {
	return c.do(ctx, "installing CRDs", func(ctx context.Context) error {
		crds, err := crdinstall.Load(ctx, sources...)
		if err != nil {
			return err
		}
		c.rewriteConversion(ctx, crds)
		return c.controllers.After(ctx, func() error { return crdinstall.Install(ctx, c.site.Config, crds, c.plan.Install) })
	})
}

// UninstallCRDs deletes CRDs with their objects, and returns when they are gone.
func (c *Cluster) UninstallCRDs(ctx context.Context, sources ...crdinstall.Source) error {
	return c.do(ctx, "uninstalling CRDs", func(ctx context.Context) error {
		crds, err := crdinstall.Load(ctx, sources...)
		if err != nil {
			return err
		}
		return c.controllers.After(ctx, func() error { return crdinstall.Uninstall(ctx, c.site.Config, crds, c.plan.Install) })
	})
}

// loadCRDs keeps envtest's order of precedence, and puts Config.CRDs last.
func (p *plan) loadCRDs(ctx context.Context) ([]crdinstall.CRD, error) {
	env := p.Env
	paths := slices.Concat(env.CRDInstallOptions.Paths, env.CRDDirectoryPaths)
	if env.ErrorIfCRDPathMissing || env.CRDInstallOptions.ErrorIfPathMissing {
		for _, path := range paths {
			if _, err := os.Stat(path); err != nil {
				return nil, fmt.Errorf("CRD path %s: %w", path, err)
			}
		}
	}
	return crdinstall.Load(ctx, append([]crdinstall.Source{
		crdinstall.Objects(slices.Concat(env.CRDInstallOptions.CRDs, env.CRDs)...),
		crdinstall.Optional(crdinstall.Paths(paths...)),
	}, p.CRDs...)...)
}

func (c *Cluster) rewriteConversion(ctx context.Context, crds []crdinstall.CRD) {
	if c.plan.keepConversion {
		return
	}
	env, address := c.plan.Env, c.site.Router.Address
	rewriter := conversion.Rewriter{
		Scheme: env.CRDInstallOptions.Scheme, Always: env.WebhookInstallOptions.IgnoreSchemeConvertible,
		URL: address.ConversionURL(), CA: address.CA,
	}
	for _, crd := range crds {
		rewriter.Rewrite(ctx, crd.Object, crd.Origin)
	}
}

// conversionServed lets all catch up that has been waiting for conversion.
func (c *Cluster) conversionServed(ctx context.Context) error {
	if c.rewinder != nil {
		if err := c.rewinder.CatchUp(ctx); err != nil {
			return err
		}
	}
	return c.controllers.After(ctx, func() error { return nil })
}

func objects(crds []crdinstall.CRD) []*crdstate.CRD {
	var out []*crdstate.CRD
	for _, crd := range crds {
		out = append(out, crd.Object)
	}
	return out
}
