package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/host/binaries"
)

func installCommand() *cobra.Command {
	var build bool
	var dir string
	cmd := &cobra.Command{
		Use:   "install [VERSION]",
		Short: "Get all the binaries that a suite can need, ahead of time",
		Long: "Install finds or downloads kube-apiserver, etcd, kubectl, kube-controller-manager and kube-scheduler,\n" +
			"and builds with Go what is not published for this system. Later starts find them without a network.\n" +
			"VERSION is such as 1.36 or 1.36.2; by default it is the one that a start would choose.",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return install(cmd.Context(), strings.Join(args, ""), build, dir)
		},
	}
	cmd.Flags().BoolVar(&build, "build", false, "build what is missing from Go modules, and download nothing else")
	cmd.Flags().StringVar(&dir, "dir", "", "also copy the binaries into this directory, for KUBEBUILDER_ASSETS")
	return cmd
}

func install(ctx context.Context, version string, build bool, dir string) error {
	finder, err := newFinder(version)
	if err != nil {
		return err
	}
	all, err := finder.Install(ctx, build)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		binary := all[name]
		if dir != "" {
			if binary, err = binary.CopyTo(dir, name); err != nil {
				return err
			}
		}
		if _, err := fmt.Printf("%-24s %s (from %s)\n", name, binary.Path, binary.From); err != nil {
			return err
		}
	}
	return nil
}

// newFinder returns a finder of a Kubernetes version's binaries, which goes by this process's variables.
func newFinder(version string) (*binaries.Finder, error) {
	s, err := settings.Read()
	if err != nil {
		return nil, err
	}
	return binaries.NewFinder(&envtest.Environment{}, s, version)
}
