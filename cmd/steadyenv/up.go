package main

import (
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/steadyenv/steadyenv/internal/api/kube"
)

func upCommand() *cobra.Command {
	var flags clusterFlags
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Start clusters and hold them until Ctrl-C",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return flags.with(cmd.Context(), session.hold) },
	}
	flags.register(cmd)
	return cmd
}

func (s session) hold() error {
	if _, err := fmt.Println("export KUBECONFIG=" + kube.ShellQuote(s.kubeconfig)); err != nil {
		return fmt.Errorf("printing the kubeconfig's path: %w", err)
	}
	fmt.Fprintln(os.Stderr, "steadyenv: ready; press Ctrl-C to stop")
	for {
		select {
		case <-s.signals:
			return nil
		case <-time.After(200 * time.Millisecond):
		}
		for _, c := range s.clusters {
			if err := c.Err(); err != nil {
				return err
			}
		}
	}
}
