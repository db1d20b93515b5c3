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

// lasting is an up or a kept cluster, with the columns that ps prints for it.
type lasting struct {
	id, holder, timeLeft, configuration string
	// end returns false for a kept cluster that a test is using.
	end func() (ended bool, err error)
}

// findLasting returns the ups first, since they may hold kept clusters. If it cannot list the kept clusters, it returns the ups and an error.
func findLasting(ctx context.Context) (all []lasting, err error) {
	holders, err := controlsocket.List(ctx)
	for _, up := range onlyUps(holders) {
		l := lasting{id: up.ID(), holder: fmt.Sprint("process ", up.PID), timeLeft: "until Ctrl-C"}
		if up.Idle > 0 {
			l.timeLeft = up.Idle.String() + " after use"
		}
		l.configuration = fmt.Sprintf("up --clusters %d --kubeconfig %s", len(up.Servers), kube.ShellQuote(up.Kubeconfig))
		l.end = func() (bool, error) { return true, up.Order(ctx, controlsocket.Down, downLimit) }
		all = append(all, l)
	}
	if err != nil || runtime.GOOS == "windows" { // Windows keeps no clusters
		return all, err
	}
	s, badSetting := settings.Read()
	registry, err := keeper.Open(s)
	if err := errors.Join(badSetting, err); err != nil {
		return all, err
	}
	for _, g := range registry.List() {
		record, _ := handover.Read(g) // a cluster that is starting has none
		status := g.Status()
		l := lasting{g.ID(), "none", status.Left.Round(time.Second).String(), cmp.Or(record.Summary, "starting"), g.Retire}
		if status.Holder != 0 {
			l.holder, l.timeLeft = fmt.Sprint("process ", status.Holder), l.timeLeft+" after use"
		}
		all = append(all, l)
	}
	return all, nil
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
			all, err := findLasting(cmd.Context())
			if len(all) == 0 {
				return sayNone(err)
			}
			table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "ID\tHOLDER\tTIME LEFT\tCONFIGURATION")
			for _, l := range all {
				fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", l.id, l.holder, l.timeLeft, l.configuration)
			}
			return errors.Join(table.Flush(), err)
		},
	}
}

func downCommand() *cobra.Command {
	return &cobra.Command{
		Use: "down [ID]...", Short: "End the clusters that ps lists; a kept one that a test is using ends when the test stops it",
		RunE: func(cmd *cobra.Command, ids []string) error {
			all, err := findLasting(cmd.Context())
			for _, id := range ids {
				if !slices.ContainsFunc(all, func(l lasting) bool { return l.id == id }) {
					return cmp.Or(err, fmt.Errorf("no up and no kept cluster has the ID %q; see `steadyenv ps`", id))
				}
			}
			if len(all) == 0 {
				return sayNone(err)
			}
			for _, l := range all {
				if len(ids) == 0 || slices.Contains(ids, l.id) {
					err = errors.Join(err, l.down())
				}
			}
			return err
		},
	}
}

func (l lasting) down() error {
	ended, err := l.end()
	switch {
	case err != nil:
		return fmt.Errorf("ending %s: %w", l.id, err)
	case ended:
		_, err = fmt.Println("Ended", l.id)
	default:
		_, err = fmt.Printf("%s is in use by %s, and ends when that stops it\n", l.id, l.holder)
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
