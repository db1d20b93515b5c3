// Demo starts three clusters with large CRDs, creates an object in each, and
// prints the timings. It does so twice, to show a start from the snapshot.
// CRDS in the environment names your own files or directories.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/testkit"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	scratch, err := os.MkdirTemp("", "steadyenv-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	paths, err := testkit.Paths(os.Getenv("CRDS"), scratch)
	if err != nil {
		return err
	}
	progress := logs.Lines(0, func(line string) { log.Print(line) })
	if err := round(logr.NewContext(ctx, progress), "First round", paths); err != nil {
		return err
	}
	return round(logr.NewContext(ctx, logr.Discard()), "Second round", paths)
}

func round(ctx context.Context, title string, paths []string) (err error) {
	var cfgs []cluster.Config
	for _, name := range []string{"hub", "worker1", "worker2"} {
		cfgs = append(cfgs, cluster.Config{Name: name, Env: &envtest.Environment{}, CRDs: []crdinstall.Source{crdinstall.Paths(paths...)}})
	}
	began := time.Now()
	clusters, err := cluster.StartAll(ctx, cfgs...)
	if err != nil {
		return err
	}
	crds := cfgs[0].Env.CRDs
	fmt.Printf("%s: 3 clusters with %d CRDs each were ready in %s\n", title, len(crds), since(began))
	for _, c := range clusters {
		err = errors.Join(err, exercise(ctx, c, cfgs[0].Env))
	}
	began = time.Now()
	for _, c := range clusters {
		err = errors.Join(err, c.Stop(ctx))
	}
	fmt.Printf("  stopped in %s\n", since(began))
	return err
}

func exercise(ctx context.Context, c *cluster.Cluster, env *envtest.Environment) error {
	began := time.Now()
	crd, err := testkit.CreateAny(ctx, c.Client(), env.CRDs)
	if err != nil {
		// These schemas all need more than an empty object.
		crd = testkit.CRD("demo.steadyenv.io", "Demo")
		if err := c.InstallCRDs(ctx, crdinstall.Objects(crd)); err != nil {
			return err
		}
		if err := c.Client().Create(ctx, testkit.Object(crd, "default", "first")); err != nil {
			return err
		}
	}
	created := since(began)
	began = time.Now()
	if err := c.Reset(ctx); err != nil {
		return err
	}
	fmt.Printf("  %s: created a %s in %s, reset in %s\n", c.Name(), crd.Spec.Names.Kind, created, since(began))
	return nil
}

func since(t time.Time) time.Duration { return time.Since(t).Round(time.Millisecond) }
