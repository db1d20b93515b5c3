package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/steadyenv/steadyenv/internal/host/controlsocket"
	"github.com/steadyenv/steadyenv/internal/run/settle"
)

func settleCommand() *cobra.Command {
	return orderCommand(controlsocket.Settle, settle.Limit, "Wait until the operator, the controllers and the nodes have no work left")
}

func resetCommand() *cobra.Command {
	return orderCommand(controlsocket.Reset, 3*time.Minute, "Return the clusters to their state after the start, and restart the operator")
}

// orderCommand returns a command that has a run or an up do something.
func orderCommand(verb controlsocket.Verb, timeout time.Duration, short string) *cobra.Command {
	var kubeconfig string
	cmd := &cobra.Command{
		Use:   string(verb) + " [ID]",
		Short: short,
		Long: short + ".\n\nIt acts on all clusters of the run or up that KUBECONFIG leads to, or of the up with this ID.\n" +
			"With neither, it acts on the only up.",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, ids []string) error {
			if timeout <= 0 {
				return fmt.Errorf("--timeout must be more than 0, not %s", timeout)
			}
			holder, err := findHolder(cmd.Context(), ids, kubeconfig)
			if err != nil {
				return err
			}
			return holder.Order(cmd.Context(), verb, timeout)
		},
	}
	cmd.Flags().DurationVar(&timeout, "timeout", timeout, "how long it may take")
	cmd.Flags().StringVar(&kubeconfig, "kubeconfig", "", "the kubeconfig, in place of KUBECONFIG")
	return cmd
}

// findHolder returns the run or up that an order is for. It goes by the server that kubectl would talk to, so that a copy of the
// kubeconfig serves as well.
func findHolder(ctx context.Context, ids []string, kubeconfig string) (none controlsocket.Holder, err error) {
	holders, err := controlsocket.List(ctx)
	if err != nil {
		return none, err
	}
	if len(ids) > 0 {
		if i := slices.IndexFunc(holders, func(h controlsocket.Holder) bool { return h.ID() == ids[0] }); i >= 0 {
			return holders[i], nil
		}
		return none, fmt.Errorf("no up has the ID %q; see `steadyenv ps`", ids[0])
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules, rules.WarnIfAllMissing = kubeconfig, nil, false
	config, err := rules.Load()
	if err != nil {
		return none, err
	}
	if current := config.Contexts[config.CurrentContext]; current != nil && config.Clusters[current.Cluster] != nil {
		server := config.Clusters[current.Cluster].Server
		if i := slices.IndexFunc(holders, func(h controlsocket.Holder) bool { return slices.Contains(h.Servers, server) }); i >= 0 {
			return holders[i], nil
		}
	}
	ups := onlyUps(holders)
	switch {
	case kubeconfig != "" || os.Getenv(clientcmd.RecommendedConfigPathEnvVar) != "":
		return none, errors.New("the kubeconfig's current context leads to no cluster of a running `steadyenv run` or `steadyenv up`")
	case len(ups) == 0:
		return none, errors.New("there are no clusters; call this inside `steadyenv run`, or after `steadyenv up`")
	case len(ups) > 1:
		return none, fmt.Errorf("there are %d ups; set KUBECONFIG, or give an ID from `steadyenv ps`", len(ups))
	}
	return ups[0], nil
}

func onlyUps(holders []controlsocket.Holder) []controlsocket.Holder {
	return slices.DeleteFunc(holders, func(h controlsocket.Holder) bool { return !h.Up })
}
