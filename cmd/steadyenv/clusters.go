package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/api/kube"
)

// maxClusters would take 30 GB of memory.
const maxClusters = 100

// clusterFlags are the flags of run and up.
type clusterFlags struct {
	crds, controllers []string
	nodes             int
	count             int
	version           string
}

func (f *clusterFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&f.crds, "crds", nil, "a file or directory of CRDs to install; can be repeated")
	flags.IntVar(&f.count, "clusters", 1, "how many clusters to start")
	flags.StringSliceVar(&f.controllers, "controllers", nil, `kube-controller-manager's controllers to run, or "common"`)
	flags.IntVar(&f.nodes, "nodes", 0, "how many simulated nodes each cluster has, with the real scheduler and workload controllers")
	flags.StringVar(&f.version, "kubernetes", "", "the Kubernetes version, such as 1.36")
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
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	defer signal.Stop(signals)
	clusters, interrupted, err := f.start(ctx, signals)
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
	if interrupted != nil {
		return statusOf(interrupted)
	}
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

func (f *clusterFlags) start(ctx context.Context, signals <-chan os.Signal) (clusters []*cluster.Cluster, interrupted os.Signal, err error) {
	cfgs := make([]cluster.Config, f.count)
	for i := range cfgs {
		cfgs[i] = cluster.Config{CRDs: []crdinstall.Source{crdinstall.Paths(f.crds...)}, Controllers: f.controllers, Nodes: f.nodes, KubernetesVersion: f.version}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan struct{})
	go func() {
		defer close(done)
		clusters, err = cluster.StartAll(ctx, cfgs...)
	}()
	select {
	case <-done:
	case interrupted = <-signals:
		cancel()
		<-done
	}
	return clusters, interrupted, err
}

// statusOf is how a shell reports death by a signal.
func statusOf(sig os.Signal) exitStatus {
	number, _ := sig.(syscall.Signal)
	return exitStatus(128 + int(number))
}
