package project

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/manifest"
)

// Layout is where kubebuilder keeps each part of a project, for an operator that the user runs without its Deployment.
// A part that the project lacks is empty.
type Layout struct{ CRDs, Samples, RBAC, Webhooks string }

// FindLayout looks below the working directory.
func FindLayout(ctx context.Context) Layout {
	return Layout{
		// Only the kustomization says which CRDs have a conversion webhook.
		CRDs:    firstWith(ctx, crdKind, "crd", "crd/bases"),
		Samples: firstWith(ctx, "", "samples"),
		RBAC:    firstWith(ctx, "Role", "rbac"),
		// A project that only converts has a Service there, and no configuration.
		Webhooks: firstWith(ctx, "WebhookConfiguration", "webhook", "webhook/manifests.yaml"),
	}
}

// firstWith returns the first place with an object whose kind has an ending. Failing that it returns a place
// that cannot be read, whose use then says why.
func firstWith(ctx context.Context, ending string, places ...string) (broken string) {
	for _, root := range []string{"config/", "config/components/"} {
		for _, place := range places {
			objects, err := manifest.Read(ctx, root+place)
			direct, _ := manifest.InPath(root + place)
			// Only samples are read from subdirectories.
			if err == nil && (ending == "" || len(direct) > 0) &&
				slices.ContainsFunc(objects, func(o manifest.Object) bool { return strings.HasSuffix(o.Kind, ending) }) {
				return root + place
			}
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				broken = root + place
			}
		}
	}
	return broken
}
