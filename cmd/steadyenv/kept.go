package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/control/handover"
	"github.com/steadyenv/steadyenv/internal/host/controlsocket"
	"github.com/steadyenv/steadyenv/internal/host/keeper"
)

// downLimit is how long an up may take to stop.
const downLimit = 2 * time.Minute

// lasting returns what ps lists and down ends. Trouble with the kept clusters does not hide the ups.
func lasting(ctx context.Context) (ups []controlsocket.Holder, kept []*keeper.Group, err error) {
	holders, err := controlsocket.List(ctx)
	ups = onlyUps(holders)
	if err != nil || runtime.GOOS == "windows" { // which keeps no clusters
		return ups, nil, err
	}
	s, badSetting := settings.Read()
	registry, err := keeper.Open(s)
	if err := errors.Join(badSetting, err); err != nil {
		return ups, nil, err
	}
	return ups, registry.List(), nil
}

// sayNone says that there are no clusters, unless the search for them has failed.
func sayNone(err error) error {
	if err == nil {
		_, err = fmt.Println("No cluster is kept or up.")
	}
	return err
}

func psCommand() *cobra.Command {
	return &cobra.Command{
		Use: "ps", Short: "List the clusters of each up, and those that STEADYENV_KEEP has kept", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ups, groups, err := lasting(cmd.Context())
			if len(ups)+len(groups) == 0 {
				return sayNone(err)
			}
			table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "ID\tHOLDER\tTIME LEFT\tCONFIGURATION")
			for _, up := range ups {
				left := "until Ctrl-C"
				if up.Idle > 0 {
					left = up.Idle.String() + " after use"
				}
				fmt.Fprintf(table, "%s\tprocess %d\t%s\tup --clusters %d --kubeconfig %s\n", up.ID(), up.PID, left, len(up.Servers), kube.ShellQuote(up.Kubeconfig))
			}
			for _, g := range groups {
				status, holder := g.Status(), "none"
				left := status.Left.Round(time.Second).String()
				if status.Holder != 0 {
					holder, left = fmt.Sprint("process ", status.Holder), left+" after use"
				}
				record, _ := handover.Read(g) // one that is starting has none
				fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", g.ID(), holder, left, cmp.Or(record.Summary, "starting"))
			}
			return errors.Join(table.Flush(), err)
		},
	}
}

func downCommand() *cobra.Command {
	return &cobra.Command{
		Use: "down [ID]...", Short: "End the clusters that ps lists; a kept one that a test is using ends when the test stops it",
		RunE: func(cmd *cobra.Command, ids []string) error {
			ups, groups, err := lasting(cmd.Context())
			for _, id := range ids {
				if !slices.ContainsFunc(groups, func(g *keeper.Group) bool { return g.ID() == id }) &&
					!slices.ContainsFunc(ups, func(up controlsocket.Holder) bool { return up.ID() == id }) {
					return cmp.Or(err, fmt.Errorf("no up and no kept cluster has the ID %q; see `steadyenv ps`", id))
				}
			}
			if len(ups)+len(groups) == 0 {
				return sayNone(err)
			}
			wanted := func(id string) bool { return len(ids) == 0 || slices.Contains(ids, id) }
			// The ups come first, since they may hold kept clusters.
			for _, up := range ups {
				if wanted(up.ID()) {
					err = errors.Join(err, endUp(cmd.Context(), up))
				}
			}
			for _, g := range groups {
				if wanted(g.ID()) {
					err = errors.Join(err, retire(g))
				}
			}
			return err
		},
	}
}

func endUp(ctx context.Context, up controlsocket.Holder) error {
	if err := up.Order(ctx, controlsocket.Down, downLimit); err != nil {
		return fmt.Errorf("ending %s: %w", up.ID(), err)
	}
	_, err := fmt.Println("Ended", up.ID())
	return err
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
