package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/steadyenv/steadyenv/internal/api/manifest"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/project"
)

func initCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "init [DIR]",
		Short: "Write how a repository's operator is installed and run to " + project.SettingsFile,
		Long: "Init finds a repository's install and programs, as audit does, and writes them to " + project.SettingsFile + " for you to edit.\n" +
			"If that file exists, init checks it and leaves it as it is. Where it cannot tell, it exits with 2 and prints the lines to add.",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			signals, release := catchSignals()
			defer release()
			return noVerdict(untilSignal(cmd.Context(), signals, func(ctx context.Context) error { return writeSettings(ctx, append(args, ".")[0]) }))
		},
	}
}

func writeSettings(ctx context.Context, dir string) error {
	ctx, err := withKubectl(ctx, "")
	if err != nil {
		return err
	}
	p, err := project.Open(ctx, dir, project.Options{})
	if err != nil {
		return err
	}
	name := filepath.Join(dir, project.SettingsFile)
	if _, err := os.Lstat(name); err == nil {
		logs.Info(ctx, name+" works, and is left as it is")
		return nil
	}
	if err := os.WriteFile(name, []byte(p.Settings()), 0o644); err != nil {
		return errors.Join(err, os.RemoveAll(name))
	}
	_, err = fmt.Println("wrote", name)
	return err
}

// withKubectl returns a context in which kustomizations are built by the kubectl of a Kubernetes version's servers.
func withKubectl(ctx context.Context, version string) (context.Context, error) {
	finder, err := newFinder(version)
	if err != nil {
		return nil, err
	}
	set, err := finder.Find(ctx)
	return manifest.WithKubectl(ctx, func() string { return set.Kubectl.Path }), err
}
