package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/host/binaries"
	"github.com/steadyenv/steadyenv/internal/host/cache"
	"github.com/steadyenv/steadyenv/internal/host/slots"
	"github.com/steadyenv/steadyenv/internal/host/workdir"
)

func doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Show the binaries, cache, kept clusters and start slots, and what to do next",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			fmt.Println(versionLine())
			var d doctor
			s, err := settings.Read()
			d.problem("variables", err)
			d.binaries(cmd.Context(), s)
			d.cache(s)
			d.keptClusters(s)
			d.temporaryDirectory(cmd.Context())
			busy, err := slots.Busy(s.MaxStarts)
			if !d.problem("start slots", err) {
				d.say("start slots", "%d, of which %d are in use", s.MaxStarts, busy)
			}
			if d.problems > 0 {
				fmt.Println("Next: mend what is marked PROBLEM, and run `steadyenv doctor` again.")
				return exitStatus(1)
			}
			fmt.Println("Next: all is in place; try `steadyenv run -- kubectl get namespaces`.")
			return nil
		},
	}
}

type doctor struct{ problems int }

func (*doctor) say(subject, format string, args ...any) {
	fmt.Printf("%-24s %s\n", subject, strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", "\n    "))
}

func (d *doctor) problem(subject string, err error) bool {
	if err != nil {
		d.problems++
		d.say(subject, "PROBLEM: %v", err)
	}
	return err != nil
}

func (d *doctor) binaries(ctx context.Context, s settings.Settings) {
	finder, err := binaries.NewFinder(&envtest.Environment{}, s, "")
	if d.problem("binaries", err) {
		return
	}
	finder.LookOnly = errors.New("the first start would try it, unless STEADYENV_OFFLINE is set")
	set, err := finder.Find(ctx)
	if d.problem("binaries", err) {
		return
	}
	kubernetes := d.binary(ctx, binaries.APIServer, set.APIServer)
	d.problem(binaries.APIServer, binaries.CheckSupported(kubernetes))
	if advice := binaries.EtcdAdvice(d.binary(ctx, binaries.Etcd, set.Etcd), kubernetes); advice != "" {
		d.problem(binaries.Etcd, errors.New(advice))
	}
	for _, companion := range []struct{ name, use string }{{binaries.ControllerManager, "Config.Controllers and Config.Nodes"}, {binaries.Scheduler, "Config.Nodes"}} {
		if found, err := finder.FindCompanion(ctx, companion.name, set.APIServer); err != nil {
			d.say(companion.name, "needed only for %s: %v", companion.use, err)
		} else {
			d.binary(ctx, companion.name, found)
		}
	}
	if set.Kubectl.Path == "" {
		d.say(binaries.Kubectl, "not found; needed only to build kustomizations")
	} else {
		d.say(binaries.Kubectl, "%s (from %s)", set.Kubectl.Path, set.Kubectl.From)
	}
}

func (d *doctor) binary(ctx context.Context, name string, b binaries.Binary) (version string) {
	v, err := binaries.Version(ctx, b.Path)
	if d.problem(name, err) {
		return ""
	}
	d.say(name, "%s, %s (from %s)", v, b.Path, b.From)
	return v.String()
}

func (d *doctor) cache(s settings.Settings) {
	store := cache.Open(s)
	if store == nil {
		d.say("cache", "off, so every start is cold")
		return
	}
	entries, err := store.List()
	if err := errors.Join(err, store.Writable()); err != nil {
		d.problem("cache", fmt.Errorf("%w; point STEADYENV_CACHE at a directory that you can write", err))
		return
	}
	d.say("cache", "%s; the cap is %s", summarise(store, entries), megabytes(s.CacheLimit))
}

func (d *doctor) temporaryDirectory(ctx context.Context) {
	dir, err := workdir.New(ctx)
	if err == nil {
		err = dir.Remove()
	}
	if !d.problem("temporary directory", err) {
		d.say("temporary directory", "%s", filepath.Dir(dir.Path))
	}
}
