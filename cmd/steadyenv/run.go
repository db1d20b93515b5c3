package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/steadyenv/steadyenv/internal/host/child"
	"github.com/steadyenv/steadyenv/internal/report/blame"
	"github.com/steadyenv/steadyenv/internal/report/diagnose"
)

func runCommand() *cobra.Command {
	var flags sessionFlags
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG]...",
		Short: "Run a command with KUBECONFIG set to fresh clusters",
		Long: "Run starts the clusters, and runs the command with KUBECONFIG set. The contexts are\n" +
			"cluster-1, cluster-2 and so on. It passes on signals and the exit status, and cleans up.\n" +
			"If the command or the operator fails, it prints what has happened and saves the timeline.",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("no command given; usage: " + cmd.UseLine())
			}
			command := exec.Command(args[0], args[1:]...)
			if _, err := exec.LookPath(args[0]); err != nil {
				fmt.Fprintln(os.Stderr, "steadyenv:", err)
				return exitStatus(127)
			}
			signals, release := catchSignals()
			defer release()
			return flags.with(cmd.Context(), signals, func(s *session) error {
				test, _ := blame.Open(s, blame.Test{Name: filepath.Base(args[0])})
				defer test.Close()
				test.MentionAll()
				return s.judge(test, s.run(command))
			})
		},
	}
	flags.register(cmd)
	cmd.Flags().SetInterspersed(false)
	return cmd
}

// judge adds the failures in the background to the command's outcome, and tells the story of a run that has failed.
func (s *session) judge(test *blame.Owner, outcome error) error {
	if errors.Is(outcome, statusOf(os.Interrupt)) {
		return outcome
	}
	failed := s.serverErr()
	if s.operator != nil {
		failed = errors.Join(failed, s.operator.Err())
	}
	var said []string
	if failed != nil {
		said = append(said, failed.Error())
		fmt.Fprintln(os.Stderr, "steadyenv:", failed)
		outcome = cmp.Or(outcome, error(exitStatus(1)))
	}
	if outcome != nil {
		fmt.Fprintln(os.Stderr, diagnose.Report(test, diagnose.NoOwnDir, said...))
	} else if line := diagnose.KeepTimeline(test, diagnose.NoOwnDir); line != "" {
		fmt.Fprintln(os.Stderr, line)
	}
	return outcome
}

func (s *session) run(command *exec.Cmd) error {
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	command.Env = append(command.Environ(), "KUBECONFIG="+s.kubeconfig)
	interactive := inForeground()
	done, err := start(command, interactive)
	if err != nil {
		return err
	}
	for {
		select {
		case sig := <-s.signals:
			// A terminal has sent these to the command too, and a second
			// interrupt makes test runners skip their cleanup.
			if !interactive || sig != os.Interrupt && sig != syscall.SIGQUIT {
				_ = command.Process.Signal(sig) // fails only if it has ended
			}
		case <-done:
			if status, ok := command.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
				return statusOf(status.Signal())
			}
			if code := command.ProcessState.ExitCode(); code != 0 {
				return exitStatus(code)
			}
			return nil
		}
	}
}

// start leaves an interactive command in the terminal's process group, where it
// can read the keyboard. Any other gets a group that dies with this process.
func start(command *exec.Cmd, interactive bool) (<-chan struct{}, error) {
	if !interactive {
		process, err := child.StartCmd(command)
		if err != nil {
			return nil, err
		}
		return process.Done(), nil
	}
	if err := command.Start(); err != nil {
		return nil, err
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = command.Wait() // ProcessState has the outcome
	}()
	return done, nil
}
