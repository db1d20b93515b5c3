package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/control/handover"
)

// exportPrefix begins the one line that up writes to its standard output.
const exportPrefix = "export KUBECONFIG="

func upCommand() *cobra.Command {
	flags := sessionFlags{up: true}
	var detach, detached bool
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Start clusters and hold them until Ctrl-C or `steadyenv down`",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			switch {
			case flags.idle <= 0:
				return fmt.Errorf("--idle must be more than 0, not %s", flags.idle)
			case !detach && cmd.Flags().Changed("idle"):
				return errors.New("--idle needs --detach")
			case !detach:
				flags.idle = 0
			}
			if flags.kubeconfig != "" {
				flags.kubeconfig, err = filepath.Abs(flags.kubeconfig)
				if err := errors.Join(err, checkKubeconfigPath(cmd.Context(), flags.kubeconfig)); err != nil {
					return err
				}
			}
			signals, release := catchSignals()
			defer release()
			if detach && !detached {
				return startDetached(signals)
			}
			if detached {
				followStarter(signals)
			}
			return flags.with(cmd.Context(), signals, func(s *session) error { return s.hold(flags.idle) })
		},
	}
	flags.register(cmd)
	cmd.Flags().StringVar(&flags.kubeconfig, "kubeconfig", "", "where to write the kubeconfig; it is removed at the end")
	cmd.Flags().BoolVarP(&detach, "detach", "d", false, "return when the clusters are ready, and hold them in the background")
	cmd.Flags().DurationVar(&flags.idle, "idle", time.Hour, "how long detached clusters stay without being used")
	cmd.Flags().BoolVar(&detached, detachedFlag, false, "")
	cmd.Flags().Lookup(detachedFlag).Hidden = true
	return cmd
}

// hold returns at a signal or a server's death. With an idle time it also returns after that, and at a kept cluster's greatest age.
func (s *session) hold(idle time.Duration) error {
	began := time.Now()
	fmt.Fprintln(os.Stderr, "steadyenv: the logs are in", s.clusters[0].LogDir())
	if idle == 0 {
		fmt.Fprintln(os.Stderr, "steadyenv: ready; press Ctrl-C to stop")
	} else {
		fmt.Fprintf(os.Stderr, "steadyenv: ready until `steadyenv down %s`, or until unused for %s\n", s.control.ID(), idle)
	}
	if _, err := fmt.Println(exportPrefix + kube.ShellQuote(s.kubeconfig)); err != nil {
		return fmt.Errorf("printing the kubeconfig's path: %w", err)
	}
	for {
		select {
		case <-s.signals:
			return nil
		case <-time.After(200 * time.Millisecond):
		}
		if err := s.serverErr(); err != nil {
			return err
		}
		if idle > 0 && (s.unusedFor(began) > idle || time.Since(began) > handover.MaxAge) {
			return nil
		}
	}
}

// unusedFor returns the time since the last request or order, or since began.
func (s *session) unusedFor(began time.Time) time.Duration {
	if s.orders.Load() > 0 {
		return 0
	}
	unused := time.Since(began)
	for _, c := range s.running {
		_, last := c.Test().Activity().Read()
		unused = min(unused, time.Since(last))
	}
	return unused
}
