package testkit

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/host/binaries"
)

// Found has the API server, etcd and kubectl, and the finder that can look for their companions.
type Found struct {
	binaries.Set
	Finder *binaries.Finder
}

// Binaries returns the binaries that a cluster with the default configuration would run.
func Binaries(ctx context.Context) (Found, error) {
	s, err := settings.Read()
	if err != nil {
		return Found{}, err
	}
	finder, err := binaries.NewFinder(&envtest.Environment{}, s, "")
	if err != nil {
		return Found{}, err
	}
	set, err := finder.Find(ctx)
	return Found{set, finder}, err
}
