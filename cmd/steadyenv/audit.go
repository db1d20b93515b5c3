package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/audit"
	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/explore"
)

// The exit statuses of audit, besides 0.
const (
	statusFindings  exitStatus = 1
	statusNoVerdict exitStatus = 2
)

type auditFlags struct {
	servers  serverFlags
	operator operatorFlags
	config   audit.Config

	previous, beforeRun, shard string
	previousCRDs, masks        []string
	clusters                   int
	accepted                   string
	accept                     bool
	junit, html                string
}

func auditCommand() *cobra.Command {
	var f auditFlags
	cmd := &cobra.Command{
		Use:   "audit [flags] -- OPERATOR [ARG]...",
		Short: "Find an operator's bugs from its samples",
		Long: "Audit runs an operator binary against cases that it makes from the samples and the CRDs.\n" +
			"In a kubebuilder project it finds the CRDs, samples, roles and webhooks in config/ by itself;\n" +
			"an empty value, as in --rbac=, turns that off for one of them.\n" +
			"It exits with 0 for no finding, 1 for findings, and 2 if it could not judge.",
		RunE: func(cmd *cobra.Command, argv []string) error {
			if len(argv) == 0 {
				return noVerdict(errors.New("no operator given; usage: " + cmd.UseLine()))
			}
			signals, release := catchSignals()
			defer release()
			ctx := logr.NewContext(cmd.Context(), auditProgress(cmd.ErrOrStderr()))
			return noVerdict(untilSignal(ctx, signals, func(ctx context.Context) error { return f.run(ctx, cmd, argv) }))
		},
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return noVerdict(fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath()))
	})
	f.servers.register(cmd)
	f.operator.register(cmd)
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringArrayVar(&f.config.Samples, "samples", nil, "a file or directory of sample manifests; can be repeated")
	flags.StringVar(&f.previous, "previous", "", "the previous release's binary, to check the upgrade from it; it gets the same arguments")
	flags.StringArrayVar(&f.previousCRDs, "previous-crds", nil, "a file or directory with that release's CRDs; can be repeated")
	flags.StringVar(&f.beforeRun, "before-run", "", "a program that resets the stand-in for an outside service before each run")
	flags.StringVar(&f.accepted, "accepted", defaultAcceptedFile, "the file of known findings, which fail nothing")
	flags.BoolVar(&f.accept, "accept", false, "add this audit's findings to that file")
	flags.StringArrayVar(&f.masks, "ignore", nil, "RESOURCE[/NAME][:FIELD] to leave out of the comparisons; can be repeated")
	flags.StringVar(&f.config.Replay, "replay", "", "the one case to run, with the operator's log")
	flags.StringVar(&f.shard, "shard", "", "this machine's part of the cases, such as 2/4")
	flags.IntVar(&f.clusters, "clusters", 1, "how many clusters run cases at once; the binary must then use no fixed port")
	flags.IntVar(&f.config.MaxPerCheck, "max-per-check", 0, "how many changes of each sample to try, or -1 for all (default 80)")
	flags.IntVar(&f.config.MaxTrials, "max-trials", 0, "end after so many cases")
	flags.DurationVar(&f.config.Timeout, "timeout", 0, "end after so long")
	flags.StringVar(&f.junit, "junit", "", "a file for the results as JUnit XML")
	flags.StringVar(&f.html, "html", "", "a directory for index.html and the timeline of each finding")
	return cmd
}

// noVerdict prints an error, and ends the program with a status that tells it from findings.
func noVerdict(err error) error {
	if err == nil || errors.As(err, new(exitStatus)) {
		return err
	}
	fmt.Fprintln(os.Stderr, "steadyenv:", err)
	return statusNoVerdict
}

func (f *auditFlags) run(ctx context.Context, cmd *cobra.Command, argv []string) (err error) {
	if err := f.discover(ctx); err != nil {
		return err
	}
	if err := f.check(argv[0]); err != nil {
		return err
	}
	if f.config.Accept, err = readAccepted(f.accepted, f.accept || !cmd.Flags().Changed("accepted")); err != nil {
		return err
	}
	report, err := f.audit(ctx, argv)
	if err != nil {
		return err
	}
	printReport(cmd.OutOrStdout(), report)
	if err := errors.Join(writeJUnit(f.junit, report), writeHTML(f.html, report)); err != nil {
		return err
	}
	switch {
	case f.accept:
		return addAccepted(f.accepted, report)
	case len(report.Findings) > 0:
		fmt.Fprintf(cmd.OutOrStdout(), "To keep these findings in %s as known, add --accept.\n", f.accepted)
		return statusFindings
	case len(report.Unmatched) > 0:
		return errors.New(strings.Join(report.Unmatched, "; "))
	}
	return nil
}

// check finds the mistakes that need no cluster to show, and reads the flags that have a syntax.
func (f *auditFlags) check(binary string) error {
	switch {
	case len(f.config.Samples) == 0:
		return errors.New("there is no config/samples here; run this in the project's root, or name the samples with --samples")
	case f.clusters < 1 || f.clusters > maxClusters:
		return fmt.Errorf("--clusters must be at least 1 and at most %d, not %d", maxClusters, f.clusters)
	case len(f.previousCRDs) > 0 && f.previous == "":
		return errors.New("--previous-crds needs --previous")
	}
	if shard := &f.config.Shard; f.shard != "" {
		_, _ = fmt.Sscanf(f.shard, "%d/%d", &shard.Index, &shard.Count) // the next line checks all of it
		if f.shard != fmt.Sprintf("%d/%d", shard.Index, shard.Count) || shard.Index < 1 || shard.Index > shard.Count {
			return fmt.Errorf("--shard takes a part and a count, such as 2/4, not %q", f.shard)
		}
		shard.Index--
	}
	for _, text := range f.masks {
		object, field, _ := strings.Cut(text, ":")
		resource, name, _ := strings.Cut(object, "/")
		f.config.Ignore = append(f.config.Ignore, explore.Mask{Resource: resource, Name: name, Field: field})
	}
	for _, program := range []string{f.previous, f.beforeRun} {
		if _, err := exec.LookPath(program); program != "" && err != nil {
			return err
		}
	}
	return f.operator.check(binary)
}

func (f *auditFlags) clusterConfig() (cluster.Config, error) {
	cfg, err := f.servers.config()
	f.operator.addWebhooks(&cfg)
	return cfg, err
}

func (f *auditFlags) audit(ctx context.Context, argv []string) (_ *explore.Report, err error) {
	servers, err := f.clusterConfig()
	if err != nil {
		return nil, err
	}
	c, err := cluster.Start(ctx, servers)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, c.Stop(context.WithoutCancel(ctx))) }()
	cfg := f.config
	if cfg.Command, err = f.operator.command(ctx, c, argv); err != nil {
		return nil, err
	}
	if f.previous != "" {
		// Today's role may rightly lack what only the previous release has needed.
		cfg.Previous = &audit.Release{Command: cfg.Command}
		cfg.Previous.Command.Path, cfg.Previous.Command.Args, cfg.Previous.Command.RESTConfig = f.previous, slices.Clone(argv[1:]), c.RESTConfig()
	}
	if len(f.previousCRDs) > 0 {
		cfg.Previous.CRDs = []crdinstall.Source{crdinstall.Paths(f.previousCRDs...)}
	}
	if f.beforeRun != "" {
		cfg.BeforeRun = func(ctx context.Context) error {
			if output, err := exec.CommandContext(ctx, f.beforeRun).CombinedOutput(); err != nil {
				return fmt.Errorf("%s: %w: %s", f.beforeRun, err, output)
			}
			return nil
		}
	}
	if f.clusters > 1 {
		cfg.Pool = cluster.NewPool(f.clusters-1, func() cluster.Config {
			servers, _ := f.clusterConfig() // it has worked above
			return servers
		})
		defer func() { err = errors.Join(err, cfg.Pool.Stop(context.WithoutCancel(ctx))) }()
		cfg.RESTConfigFor = func(ctx context.Context, c *cluster.Cluster) (*rest.Config, error) {
			command, err := f.operator.command(ctx, c, argv)
			return cmp.Or(command.RESTConfig, c.RESTConfig()), err
		}
	}
	return audit.Run(ctx, c, cfg)
}
