package main

import (
	"context"
	"slices"

	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/project"
)

// discover fills in the paths that no flag has given from kubebuilder's layout. It is for an operator that the user has named.
func (f *auditFlags) discover(ctx context.Context) error {
	ctx, err := withKubectl(ctx, f.servers.given.KubernetesVersion)
	if err != nil {
		return err
	}
	layout := project.FindLayout(ctx)
	fill := func(flag string, paths *[]string, found string) {
		if len(*paths) == 0 && found != "" {
			*paths = []string{found}
			logs.Info(ctx, "using --"+flag+" "+found)
		}
		*paths = slices.DeleteFunc(*paths, func(path string) bool { return path == "" })
	}
	fill("crds", &f.servers.crds, layout.CRDs)
	fill("samples", &f.config.Samples, layout.Samples)
	fill("rbac", &f.operator.rbac, layout.RBAC)
	fill("webhooks", &f.operator.webhooks, layout.Webhooks)
	return nil
}
