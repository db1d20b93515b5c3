// Fetch downloads the official binaries of one Kubernetes version into a
// directory. Usage: fetch VERSION DIR
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"path/filepath"
	"runtime"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/host/binaries"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: fetch VERSION DIR")
	}
	ctx := logr.NewContext(context.Background(), logs.Lines(0, func(line string) { log.Print(line) }))
	if err := fetch(ctx, os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func fetch(ctx context.Context, version, dest string) error {
	s, err := settings.Read()
	if err != nil {
		return err
	}
	store := filepath.Join(dest, "store")
	defer os.RemoveAll(store)
	finder, err := binaries.NewFinder(&envtest.Environment{DownloadBinaryAssets: true, BinaryAssetsDirectory: store}, s, version)
	if err != nil {
		return err
	}
	dir, err := finder.DownloadEnvtest(ctx)
	if err != nil {
		return err
	}
	exact, err := binaries.Version(ctx, filepath.Join(dir, binaries.APIServer))
	if err != nil {
		return err
	}
	var errs []error
	switch manager, err := finder.DownloadControllerManager(ctx, exact, runtime.GOOS); {
	case err == nil:
		errs = append(errs, os.Rename(manager, filepath.Join(dest, binaries.ControllerManager)))
	case runtime.GOOS == "linux":
		return err
	default:
		logs.Warn(ctx, "tests that run controllers will fail: %v", err)
	}
	for _, name := range []string{binaries.APIServer, binaries.Etcd, binaries.Kubectl} {
		errs = append(errs, os.Rename(filepath.Join(dir, name), filepath.Join(dest, name)))
	}
	return errors.Join(errs...)
}
