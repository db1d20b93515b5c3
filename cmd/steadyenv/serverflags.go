package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
)

// serverFlags describe one cluster.
type serverFlags struct {
	// given has the values of the flags that are fields of a configuration.
	given               cluster.Config
	crds, apiServerArgs []string
}

func (f *serverFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&f.crds, "crds", nil, "a file or directory of CRDs to install; can be repeated")
	flags.StringSliceVar(&f.given.Controllers, "controllers", nil, `kube-controller-manager's controllers to run, or "common"`)
	flags.IntVar(&f.given.Nodes, "nodes", 0, "how many simulated nodes each cluster has, with the real scheduler and workload controllers")
	flags.StringVar(&f.given.KubernetesVersion, "kubernetes", "", "the Kubernetes version, such as 1.36")
	flags.StringArrayVar(&f.apiServerArgs, "apiserver-arg", nil, "a flag for kube-apiserver, as --NAME=VALUE; can be repeated")
	flags.StringArrayVar(&f.given.ControllerManagerArgs, "controller-manager-arg", nil, "a flag for kube-controller-manager; can be repeated")
	flags.StringArrayVar(&f.given.SchedulerArgs, "scheduler-arg", nil, "a flag for kube-scheduler; can be repeated")
}

// check refuses a malformed flag for a server.
func (f *serverFlags) check() error {
	for _, arg := range slices.Concat(f.apiServerArgs, f.given.ControllerManagerArgs, f.given.SchedulerArgs) {
		if name, _, _ := strings.Cut(arg, "="); !strings.HasPrefix(name, "--") || name == "--" || strings.Contains(name, " ") {
			return fmt.Errorf("a server's flag must have the form --NAME or --NAME=VALUE, and %q does not", arg)
		}
	}
	return nil
}

// config returns a new configuration, with an Env of its own.
func (f *serverFlags) config() cluster.Config {
	cfg := f.given
	cfg.Env, cfg.CRDs = &envtest.Environment{}, []crdinstall.Source{crdinstall.Paths(f.crds...)}
	values := map[string][]string{}
	for _, arg := range f.apiServerArgs {
		name, value, hasValue := strings.Cut(strings.TrimPrefix(arg, "--"), "=")
		if !hasValue {
			value = "true"
		}
		values[name] = append(values[name], value)
		cfg.Env.ControlPlane.GetAPIServer().Configure().Set(name, values[name]...)
	}
	return cfg
}
