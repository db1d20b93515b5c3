package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/steadyenv/steadyenv/internal/search"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
)

func judgeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "judge FILE...",
		Short: "Judge the runs that a search has saved under STEADYENV_RUNS again, without a cluster",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, files []string) error {
			var all []*evidence.Evidence
			for _, file := range files {
				e, err := evidence.Load(file)
				if err != nil {
					return noVerdict(err)
				}
				all = append(all, e)
			}
			r := search.Judge(cmd.Context(), all...)
			if fmt.Fprint(cmd.OutOrStdout(), r.Terminal()); len(r.Findings) > 0 {
				return statusFindings
			}
			return noVerdict(r.Conclude())
		},
	}
}
