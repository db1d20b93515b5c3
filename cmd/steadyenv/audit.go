package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/audit"
	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/explore"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/host/child"
	"github.com/steadyenv/steadyenv/internal/host/workdir"
	"github.com/steadyenv/steadyenv/internal/project"
	"github.com/steadyenv/steadyenv/internal/search/report"
)

// The exit statuses of audit, besides 0.
const (
	statusFindings  exitStatus = 1
	statusNoVerdict exitStatus = 2
)

// mostDefaultClusters bounds the memory that an audit takes on a machine with many cores.
const mostDefaultClusters = 8

// defaultProjectTimeout ends the audit of a project whose cases are slow. The default number of cases usually ends it sooner.
const defaultProjectTimeout = 10 * time.Minute

type auditFlags struct {
	servers  serverFlags
	operator operatorFlags
	config   audit.Config

	previous, beforeRun, shard string
	previousCRDs, masks        []string
	clusters                   int
	accepted                   string
	accept                     bool
	outputs                    outputFlags
}

func auditCommand() *cobra.Command {
	var f auditFlags
	cmd := &cobra.Command{
		Use:   "audit [flags] [DIR | -- OPERATOR [ARG]...]",
		Short: "Find an operator's bugs",
		Long: "Audit runs an operator against cases that it makes from its samples and CRDs.\n" +
			"In a repository's root, or with its DIR, it finds, installs and builds the operator by itself.\n" +
			"Given a binary or --package, it takes the CRDs, samples, roles and webhooks from config/, unless flags name them;\n" +
			"an empty value, as in --rbac=, turns one off.\n" +
			"It exits with 0 for no finding, 1 for findings, and 2 if it could not judge.",
		RunE: func(cmd *cobra.Command, argv []string) error {
			signals, release := catchSignals()
			defer release()
			return noVerdict(untilSignal(cmd.Context(), signals, func(ctx context.Context) error { return f.run(ctx, cmd, argv) }))
		},
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return noVerdict(fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath()))
	})
	f.servers.register(cmd)
	f.operator.register(cmd)
	flags := cmd.Flags()
	flags.StringArrayVar(&f.config.Samples, "samples", nil, "a file or directory of sample manifests; can be repeated")
	flags.StringVar(&f.previous, "previous", "", "the previous release's binary, to check the upgrade from it; it gets the same arguments")
	flags.StringArrayVar(&f.previousCRDs, "previous-crds", nil, "a file or directory with that release's CRDs; can be repeated")
	flags.StringVar(&f.beforeRun, "before-run", "", "a program that resets the stand-in for an outside service before each run")
	flags.StringVar(&f.accepted, "accepted", defaultAcceptedFile, "the file of known findings, which fail nothing")
	flags.BoolVar(&f.accept, "accept", false, "add this audit's findings to that file")
	flags.StringArrayVar(&f.masks, "ignore", nil, "RESOURCE[/NAME][:FIELD] to leave out of the comparisons; can be repeated")
	flags.StringVar(&f.config.Replay, "replay", "", "the one case to run, with the operator's log")
	flags.StringVar(&f.shard, "shard", "", "this machine's part of the cases, such as 2/4")
	flags.IntVar(&f.clusters, "clusters", 0, "how many clusters run cases at once (default: three for two cores with the agent and no stand-in, and otherwise 1)")
	flags.IntVar(&f.config.MaxPerCheck, "max-per-check", 0, "how many changes of each sample to try, or -1 for all (default: what takes about five minutes)")
	flags.IntVar(&f.config.MaxTrials, "max-trials", 0, "end after so many cases")
	flags.DurationVar(&f.config.Timeout, "timeout", 0, "end after so long, which is no pass (default: 10m after the build for a project with no other limit)")
	f.outputs.register(flags)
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

// run runs the audit. However that ends, even if the process is killed, the report's files say what has happened.
func (f *auditFlags) run(ctx context.Context, cmd *cobra.Command, argv []string) error {
	// The first report shows that the paths can be written, and replaces that of an earlier audit.
	whole := commandLine(cmd, argv, "")
	unended := report.Failed(errors.New("the audit has not ended; it is still running, or was killed"))
	unended.Command = whole
	if err := f.outputs.begin(unended); err != nil {
		return err
	}
	r, err := f.audit(report.WithPages(ctx, f.outputs.html), cmd, argv)
	if r == nil {
		r = report.Failed(poll.WithCause(ctx, err))
	}
	r.Command = whole
	for _, findings := range [][]report.Finding{r.Findings, r.Notes, r.Accepted} {
		for i := range findings {
			findings[i].Command = commandLine(cmd, argv, findings[i].Plan)
		}
	}
	if r.Trials > 0 {
		fmt.Fprint(cmd.OutOrStdout(), r.Terminal())
	}
	err = errors.Join(err, f.outputs.write(cmd.OutOrStdout(), r))
	if f.accept && r.Trials > 0 {
		err = errors.Join(err, updateAccepted(f.accepted, r))
		r.Findings = nil
	}
	if err == nil && len(r.Findings) > 0 {
		fmt.Fprintf(cmd.OutOrStdout(), "To keep these findings in %s as known, add --accept.\n", f.accepted)
		return statusFindings
	}
	return cmp.Or(err, r.Conclude())
}

// chooseOperator takes the arguments as a project's directory, or else as the operator's, and returns the latter.
func (f *auditFlags) chooseOperator(ctx context.Context, cmd *cobra.Command, args []string) (argv []string, err error) {
	switch dash := cmd.ArgsLenAtDash(); {
	case dash > 0 || dash < 0 && len(args) > 1:
		return nil, errors.New("give a directory, or an operator after --; usage: " + cmd.UseLine())
	case dash == 0 && len(args) > 0, f.operator.given.Package != "" && len(args) == 0:
		return args, f.discover(ctx)
	}
	f.config.Project = append(args, ".")[0]
	if info, err := os.Stat(f.config.Project); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("%s is no directory; an operator's binary goes after --", f.config.Project)
	}
	if !slices.ContainsFunc([]string{"timeout", "max-trials", "max-per-check", "replay"}, cmd.Flags().Changed) {
		f.config.Timeout = defaultProjectTimeout
	}
	if !cmd.Flags().Changed("accepted") {
		f.accepted = filepath.Join(f.config.Project, f.accepted)
	}
	return nil, nil
}

// discover fills in the paths that no flag has given from kubebuilder's layout. It is for an operator that the user has named.
func (f *auditFlags) discover(ctx context.Context) error {
	ctx, err := withKubectl(ctx, f.servers.given.KubernetesVersion)
	if err != nil {
		return err
	}
	layout := project.FindLayout(ctx)
	fill := func(flag string, paths *[]string, found string) {
		if len(*paths) == 0 && found != "" {
			*paths = []string{found}
			logs.Info(ctx, "using --"+flag+" "+found)
		}
		*paths = slices.DeleteFunc(*paths, func(path string) bool { return path == "" })
	}
	fill("crds", &f.servers.crds, layout.CRDs)
	fill("samples", &f.config.Samples, layout.Samples)
	fill("rbac", &f.operator.rbac, layout.RBAC)
	fill("webhooks", &f.operator.webhooks, layout.Webhooks)
	return nil
}

// check finds the mistakes that need no cluster to show, and reads the flags that have a syntax.
func (f *auditFlags) check(argv []string) error {
	binary := ""
	if f.operator.given.Package == "" && len(argv) > 0 {
		binary = argv[0]
	}
	if f.clusters == 0 {
		f.clusters = 1
		// A binary without the agent may use fixed ports, and a stand-in serves one run at a time.
		if binary == "" && f.previous == "" && f.beforeRun == "" && len(f.operator.given.Hosts) == 0 {
			f.clusters = min(runtime.GOMAXPROCS(0)*3/2, mostDefaultClusters) // each run leaves its core idle for a third of the time
		}
	}
	switch {
	case len(f.config.Samples) == 0 && f.config.Project == "":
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
	return cmp.Or(f.operator.check(binary), f.servers.check())
}

func (f *auditFlags) clusterConfig() cluster.Config {
	return f.operator.withWebhooks(f.servers.config())
}

// audit returns no report if it could not begin.
func (f *auditFlags) audit(ctx context.Context, cmd *cobra.Command, args []string) (_ *explore.Report, err error) {
	argv, err := f.chooseOperator(ctx, cmd, args)
	if err := cmp.Or(err, f.check(argv)); err != nil {
		return nil, err
	}
	if f.config.Accept, err = readAccepted(f.accepted, f.accept || !cmd.Flags().Changed("accepted")); err != nil {
		return nil, err
	}
	if f.accept {
		// The file is replaced by a new one in its directory.
		if err := workdir.CheckWritable(filepath.Dir(f.accepted)); err != nil {
			return nil, fmt.Errorf("%s cannot be written: %w", f.accepted, err)
		}
	}
	c, err := cluster.Start(ctx, f.clusterConfig())
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, c.Stop(context.WithoutCancel(ctx))) }()
	cfg := f.config
	if cfg.Command, err = f.operator.command(ctx, c, argv); err != nil {
		return nil, err
	}
	if cfg.Project != "" {
		cfg.Command = onlyGiven(cfg.Command, cmd.Flags())
	}
	if f.previous != "" {
		// Today's role may rightly lack what only the previous release has needed.
		old := cfg.Command
		old.Path, old.RESTConfig, old.Package, old.BuildFlags, old.Hosts = f.previous, c.RESTConfig(), "", nil, nil
		cfg.Previous = &audit.Release{Command: old}
	}
	if len(f.previousCRDs) > 0 {
		cfg.Previous.CRDs = []crdinstall.Source{crdinstall.Paths(f.previousCRDs...)}
	}
	if f.beforeRun != "" {
		scripts, err := child.NewScripts()
		if err != nil {
			return nil, err
		}
		defer scripts.End()
		cfg.BeforeRun = func(ctx context.Context) error { return scripts.Run(ctx, f.beforeRun) }
	}
	if f.clusters > 1 {
		cfg.Pool = cluster.NewPool(f.clusters-1, f.clusterConfig)
		defer func() { err = errors.Join(err, cfg.Pool.Stop(context.WithoutCancel(ctx))) }()
	}
	if f.clusters > 1 && len(f.operator.rbac) > 0 {
		cfg.RESTConfigFor = func(ctx context.Context, c *cluster.Cluster) (*rest.Config, error) {
			command, err := f.operator.command(ctx, c, argv)
			return command.RESTConfig, err
		}
	}
	return audit.Run(ctx, c, cfg)
}
