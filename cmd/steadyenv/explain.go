package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/steadyenv/steadyenv/internal/search/report"
)

func explainCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "explain [RULE]",
		Short: "Explain a rule or an excuse of the audit, or list them all",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			text, err := report.Explain(append(args, "")[0])
			fmt.Fprint(cmd.OutOrStdout(), text)
			return err
		},
	}
}
