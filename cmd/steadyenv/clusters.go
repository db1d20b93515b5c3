package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/api/kube"
)

// maxClusters would take 30 GB of memory.
const maxClusters = 100

// clusterFlags are the flags of run and up.
type clusterFlags struct {
	serverFlags
	count int
}

func (f *clusterFlags) register(cmd *cobra.Command) {
	f.serverFlags.register(cmd)
	cmd.Flags().IntVar(&f.count, "clusters", 1, "how many clusters to start")
}

// session is running clusters.
type session struct {
	clusters   []*cluster.Cluster
	kubeconfig string
	signals    <-chan os.Signal
}

// with starts the clusters, calls use, and stops them. A signal during the start cancels it.
func (f *clusterFlags) with(ctx context.Context, use func(session) error) (err error) {
	if f.count < 1 || f.count > maxClusters {
		return fmt.Errorf("--clusters must be at least 1 and at most %d, not %d", maxClusters, f.count)
	}
	cfgs := make([]cluster.Config, f.count)
	for i := range cfgs {
		if cfgs[i], err = f.config(); err != nil {
			return err
		}
	}
	signals, release := catchSignals()
	defer release()
	var clusters []*cluster.Cluster
	err = untilSignal(ctx, signals, func(ctx context.Context) (err error) {
		clusters, err = cluster.StartAll(ctx, cfgs...)
		return err
	})
	defer func() {
		for _, c := range clusters {
			if failed := c.Stop(ctx); failed != nil {
				fmt.Fprintln(os.Stderr, "steadyenv:", failed)
				if err == nil {
					err = exitStatus(1)
				}
			}
		}
	}()
	if err != nil {
		return err
	}
	var contexts []kube.Context
	for _, c := range clusters {
		contexts = append(contexts, kube.Context{Name: c.Name(), Config: c.RESTConfig()})
	}
	s := session{clusters: clusters, kubeconfig: filepath.Join(filepath.Dir(clusters[0].LogDir()), "kubeconfig"), signals: signals}
	config, err := kube.Kubeconfig(contexts...)
	if err := errors.Join(err, os.WriteFile(s.kubeconfig, config, 0o600)); err != nil {
		return err
	}
	return use(s)
}
