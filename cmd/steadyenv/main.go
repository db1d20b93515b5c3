// Steadyenv runs Kubernetes control planes for a command or a person, and looks
// after the library's binaries and cache. See `steadyenv help`.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"

	"github.com/steadyenv/steadyenv/internal/base/logs"
)

// exitStatus ends the program with a status, and no message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "steadyenv",
		Short:         "Fast, steady Kubernetes control planes for tests",
		Version:       versionLine(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("{{.Version}}\n")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	root.AddCommand(runCommand(), upCommand(), settleCommand(), resetCommand(), psCommand(), downCommand(),
		auditCommand(), explainCommand(), mergeCommand(), judgeCommand(), initCommand(),
		installCommand(), cacheCommand(), doctorCommand(), versionCommand())
	return root
}

func main() {
	progress := logs.Lines(0, func(line string) { fmt.Fprintln(os.Stderr, "steadyenv:", line) })
	err := rootCommand().ExecuteContext(logr.NewContext(context.Background(), progress))
	if status := exitStatus(0); errors.As(err, &status) {
		os.Exit(int(status))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "steadyenv:", err)
		os.Exit(1)
	}
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			_, err := fmt.Println(versionLine())
			return err
		},
	}
}

func versionLine() string {
	own, library := "(unknown)", "(unknown)"
	if info, ok := debug.ReadBuildInfo(); ok {
		own = info.Main.Version
		for _, dep := range info.Deps {
			if dep.Path == "sigs.k8s.io/controller-runtime" {
				library = dep.Version
			}
		}
	}
	return fmt.Sprintf("steadyenv %s (controller-runtime %s, %s, %s/%s)", own, library, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
