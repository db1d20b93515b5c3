package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/control/handover"
	"github.com/steadyenv/steadyenv/internal/host/keeper"
)

func keptClusters() ([]*keeper.Group, error) {
	s, err := settings.Read()
	if err != nil {
		return nil, err
	}
	registry, err := keeper.Open(s)
	if err != nil {
		return nil, err
	}
	return registry.List(), nil
}

func psCommand() *cobra.Command {
	return &cobra.Command{
		Use: "ps", Short: "List the clusters that STEADYENV_KEEP has kept", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			groups, err := keptClusters()
			if err != nil {
				return err
			}
			if len(groups) == 0 {
				_, err := fmt.Println("No cluster is kept.")
				return err
			}
			table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "ID\tHOLDER\tTIME LEFT\tCONFIGURATION")
			for _, g := range groups {
				status, holder := g.Status(), "none"
				left := status.Left.Round(time.Second).String()
				if status.Holder != 0 {
					holder, left = fmt.Sprint("process ", status.Holder), left+" after use"
				}
				record, _ := handover.Read(g) // one that is starting has none
				fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", g.ID(), holder, left, cmp.Or(record.Summary, "starting"))
			}
			return table.Flush()
		},
	}
}

func downCommand() *cobra.Command {
	return &cobra.Command{
		Use: "down [ID]...", Short: "End the kept clusters; one that is in use ends when its holder stops it",
		RunE: func(_ *cobra.Command, ids []string) error {
			groups, err := keptClusters()
			for _, id := range ids {
				if err == nil && !slices.ContainsFunc(groups, func(g *keeper.Group) bool { return g.ID() == id }) {
					err = fmt.Errorf("no kept cluster has the ID %q; see `steadyenv ps`", id)
				}
			}
			if err != nil {
				return err
			}
			for _, g := range groups {
				if len(ids) == 0 || slices.Contains(ids, g.ID()) {
					err = errors.Join(err, retire(g))
				}
			}
			return err
		},
	}
}

func retire(g *keeper.Group) error {
	ended, err := g.Retire()
	if err != nil {
		return err
	}
	if ended {
		_, err = fmt.Println("Ended", g.ID())
	} else {
		_, err = fmt.Printf("%s is in use by process %d, and ends when that stops it\n", g.ID(), g.Status().Holder)
	}
	return err
}

func (d *doctor) keptClusters(s settings.Settings) {
	const subject = "kept clusters"
	registry, err := keeper.Open(s)
	if err != nil && s.Keep == 0 {
		d.say(subject, "none: %v", err)
	} else if !d.problem(subject, err) {
		d.say(subject, "%d; see `steadyenv ps`", len(registry.List()))
	}
}
