package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/host/controlsocket"
	"github.com/steadyenv/steadyenv/internal/project"
	"github.com/steadyenv/steadyenv/internal/report/blame"
	"github.com/steadyenv/steadyenv/operator"
)

// maxClusters is the most that a command starts. That many take 30 GB of memory.
const maxClusters = 100

// sessionFlags are the flags that run and up share.
type sessionFlags struct {
	servers  serverFlags
	count    int
	operator operatorFlags
	binary   string
	args     []string
	project  string
	// ofTheOperator has the flags that mean nothing without an operator.
	ofTheOperator *pflag.FlagSet

	// Only the command up sets these fields.
	up         bool
	kubeconfig string
	idle       time.Duration
}

func (f *sessionFlags) register(cmd *cobra.Command) {
	f.servers.register(cmd)
	cmd.Flags().IntVar(&f.count, "clusters", 1, "how many clusters to start")
	cmd.Flags().StringVar(&f.binary, "operator", "", "an operator binary to run on the first cluster")
	cmd.Flags().StringVar(&f.project, "project", "", "a repository's root, whose install and operator go on the first cluster")
	var group cobra.Command
	f.operator.register(&group)
	f.ofTheOperator = group.Flags()
	f.ofTheOperator.StringArrayVar(&f.args, "operator-arg", nil, "an argument of the operator, in which $(STEADYENV_PROBE_ADDRESS) and its like are replaced; can be repeated")
	cmd.Flags().AddFlagSet(f.ofTheOperator)
}

func (f *sessionFlags) hasOperator() bool {
	return f.binary != "" || f.operator.given.Package != "" || f.project != ""
}

// check finds the mistakes that need no cluster to show.
func (f *sessionFlags) check() (err error) {
	if f.count < 1 || f.count > maxClusters {
		return fmt.Errorf("--clusters must be at least 1 and at most %d, not %d", maxClusters, f.count)
	}
	if f.hasOperator() {
		return cmp.Or(f.servers.check(), f.operator.check(f.binary))
	}
	f.ofTheOperator.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			err = fmt.Errorf("--%s is for an operator, and --operator names none", flag.Name)
		}
	})
	return cmp.Or(f.servers.check(), err)
}

// session is the clusters of one run or up, with what runs on them.
type session struct {
	clusters   []*cluster.Cluster
	running    []*running.Cluster
	operator   *operator.Process // nil without an operator
	kubeconfig string
	signals    chan os.Signal
	control    *controlsocket.Server
	orders     atomic.Int64 // counts the orders that are being carried out
	undo       []func(context.Context) error
}

// with starts a session, calls use, and stops it. A signal during the start cancels it.
func (f *sessionFlags) with(ctx context.Context, signals chan os.Signal, use func(*session) error) (err error) {
	s := &session{signals: signals}
	defer func() {
		if failed := s.stop(ctx); failed != nil {
			fmt.Fprintln(os.Stderr, "steadyenv:", failed)
			err = cmp.Or(err, error(exitStatus(1)))
		}
	}()
	if err := untilSignal(ctx, signals, func(ctx context.Context) error { return s.start(ctx, f) }); err != nil {
		return err
	}
	return use(s)
}

func (s *session) start(ctx context.Context, f *sessionFlags) (err error) {
	if err := f.check(); err != nil {
		return err
	}
	var cfgs []cluster.Config
	for range f.count {
		cfgs = append(cfgs, f.servers.config())
	}
	if f.hasOperator() {
		cfgs[0] = f.operator.withWebhooks(cfgs[0])
	}
	if s.clusters, err = cluster.StartAll(ctx, cfgs...); err != nil {
		return err
	}
	for _, c := range s.clusters {
		s.undo = append(s.undo, c.Stop)
	}
	if s.running, err = running.All(s.clusters); err != nil {
		return err
	}
	if f.hasOperator() {
		if err := s.startOperator(ctx, f); err != nil {
			return err
		}
	}
	contexts, err := s.openDoors()
	if err != nil {
		return err
	}
	if err := s.writeKubeconfig(ctx, contexts, f.kubeconfig); err != nil {
		return err
	}
	info := controlsocket.Info{Up: f.up, Servers: serversOf(contexts), Kubeconfig: s.kubeconfig, Idle: f.idle}
	s.control, err = controlsocket.Listen(ctx, info, s.obey)
	return err
}

func (s *session) startOperator(ctx context.Context, f *sessionFlags) error {
	argv := f.args
	if f.operator.given.Package == "" {
		argv = append([]string{f.binary}, argv...)
	}
	command, err := f.operator.command(ctx, s.clusters[0], argv)
	if err != nil {
		return err
	}
	if f.project != "" {
		if command, err = s.deploy(ctx, f.project, onlyGiven(command, f.ofTheOperator)); err != nil {
			return err
		}
	}
	logs.Info(ctx, "starting the operator", "program", cmp.Or(command.Package, filepath.Base(command.Path)))
	if s.operator, err = operator.Exec(ctx, s.clusters[0], command); err != nil {
		return err
	}
	s.undo = append(s.undo, s.operator.Stop)
	return nil
}

// deploy installs a project on the first cluster, and returns what runs its operator. A reset keeps the install.
func (s *session) deploy(ctx context.Context, dir string, given operator.Command) (none operator.Command, _ error) {
	p, err := project.Open(s.running[0].Loading(ctx), dir, project.Options{Command: given})
	if err != nil {
		return none, err
	}
	if err := p.Build(ctx); err != nil {
		return none, err
	}
	deployment, err := p.Deploy(ctx, s.clusters[0])
	if err != nil {
		return none, err
	}
	s.undo, deployment.Command.Name = append(s.undo, deployment.Stop), "the operator"
	return deployment.Command, s.clusters[0].Checkpoint(ctx)
}

// onlyGiven takes the flags' defaults out of a command, so that a project's own values count.
func onlyGiven(command operator.Command, flags *pflag.FlagSet) operator.Command {
	if !flags.Changed("ready-path") {
		command.ReadyPath = ""
	}
	if len(command.Args) == 0 {
		command.Args = nil
	}
	return command
}

// openDoors returns the ways by which other processes reach the clusters, so that their requests are recorded as the test's.
func (s *session) openDoors() (contexts []kube.Context, err error) {
	for _, c := range s.running {
		door, err := c.Test().OpenDoor(c.Describe().Config, nil)
		if err != nil {
			return nil, err
		}
		s.undo = append(s.undo, func(context.Context) error {
			door.Close()
			return nil
		})
		door.AllowImpersonation()
		if err := door.AdmitOthers(); err != nil {
			return nil, err
		}
		contexts = append(contexts, kube.Context{Name: c.Name(), Config: door.RESTConfig(), Extensions: marked})
	}
	return contexts, nil
}

func (s *session) stop(ctx context.Context) (err error) {
	for _, undo := range slices.Backward(s.undo) {
		err = errors.Join(err, undo(ctx))
	}
	if s.control != nil {
		err = errors.Join(err, s.control.Close())
	}
	return err
}

// obey carries out the order of another command.
func (s *session) obey(ctx context.Context, verb controlsocket.Verb) error {
	s.orders.Add(1)
	defer s.orders.Add(-1)
	defer s.running[0].Test().Activity().Add() // an order restarts the idle time of a detached up
	switch verb {
	case controlsocket.Settle:
		err := operator.Settle(ctx, s.clusters...)
		if s.operator == nil {
			return err
		}
		// An operator that has died, or that RBAC has stopped short, is silent too.
		var dead error
		if err == nil {
			dead = s.operator.WaitReady(ctx)
		}
		return errors.Join(cmp.Or(blame.Of(s.operator).Claim(), dead), err)
	case controlsocket.Reset:
		// Half a Reset would leave the operator down, so it goes on if its sender is interrupted.
		deadline, _ := ctx.Deadline()
		ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline)
		defer cancel()
		return cluster.Reset(ctx, s.clusters...)
	case controlsocket.Down:
		raise(s.signals)
		return nil
	}
	return fmt.Errorf("this version of steadyenv cannot %q", verb)
}

// serverErr returns an error if a server of one of the clusters has died.
func (s *session) serverErr() (err error) {
	for _, c := range s.clusters {
		err = errors.Join(err, c.Err())
	}
	return err
}
