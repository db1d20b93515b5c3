package audit

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/go-logr/logr"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/api/samples"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/project"
	"github.com/steadyenv/steadyenv/internal/search/play"
	"github.com/steadyenv/steadyenv/operator"
)

// fromProject is what [Config.Project] supplies beyond the fields of a Config.
type fromProject struct {
	// Namespace is where a given sample goes that names none.
	Namespace string
	// Candidates are samples that have been found. One that is refused or cannot be judged is passed over.
	Candidates []samples.Sample
	// Examples has all the repository's objects of the operator's kinds that the server accepts.
	Examples []samples.Object
	// Notes says what has been passed over, and why.
	Notes []string

	project    *project.Project
	cluster    *cluster.Cluster
	deployment *project.Deployment
	pop        func()
}

// openProject reads and builds the project, installs it on c, and fills in what cfg leaves unset.
func openProject(ctx context.Context, c *cluster.Cluster, cfg *Config, instrument func(operator.Command) operator.Command) (_ *fromProject, err error) {
	rc, err := running.Of(c)
	if err != nil {
		return nil, err
	}
	cfg.Command.Isolated = true
	options := project.Options{Command: cfg.Command, InProcess: cfg.Operator.Setup != nil || cfg.Operator.Run != nil, Instrument: instrument}
	p := &fromProject{cluster: c, deployment: &project.Deployment{}}
	if p.project, err = project.Open(rc.Loading(ctx), cfg.Project, options); err != nil {
		return nil, err
	}
	if err := p.project.Build(ctx); err != nil {
		return nil, err
	}
	if p.pop, err = cluster.PushCheckpoint(ctx, c); err != nil {
		return nil, err
	}
	if err := p.fill(ctx, rc, cfg, options.InProcess); err != nil {
		return nil, errors.Join(err, p.close(ctx))
	}
	return p, nil
}

func (p *fromProject) fill(ctx context.Context, rc *running.Cluster, cfg *Config, inProcess bool) error {
	if len(cfg.Samples)+len(cfg.Objects) == 0 {
		cfg.Samples = p.project.SamplePaths()
	}
	found, err := p.project.FindSamples(ctx, p.cluster, len(cfg.Samples)+len(cfg.Objects) == 0)
	if err != nil {
		return err
	}
	p.Namespace, p.Candidates, p.Examples, p.Notes = p.project.Namespace(), found.Candidates, found.Examples, p.project.Notes
	deployment, err := p.project.Deploy(ctx, p.cluster)
	if err != nil {
		return err
	}
	if p.deployment, p.Notes = deployment, slices.Concat(p.Notes, deployment.Notes); inProcess {
		cfg.Operator.RESTConfig = cmp.Or(cfg.Operator.RESTConfig, deployment.Command.RESTConfig)
	} else {
		cfg.Command = deployment.Command
	}
	if old := cfg.Previous; old != nil && old.Command.Path != "" {
		cfg.Previous = &Release{CRDs: old.CRDs}
		cfg.Previous.Command, err = p.project.CommandFor(ctx, rc, old.Command)
	}
	return err
}

// prepare installs the project on a cluster of the pool, and returns the first cluster's operator as it runs there.
// The pool stops the other programs when it takes the cluster back.
func (p *fromProject) prepare(ctx context.Context, other *cluster.Cluster, o play.Operator) (play.Operator, error) {
	deployment, err := p.project.Deploy(logr.NewContext(ctx, logr.Discard()), other)
	if err != nil {
		return o, err
	}
	if o.Config.RESTConfig, o.Beside = deployment.Command.RESTConfig, deployment.Beside; o.Command.Package != "" {
		o.Command = deployment.Command
	}
	return o, nil
}

// close takes the project off the first cluster.
func (p *fromProject) close(ctx context.Context) error {
	defer p.pop()
	ctx = context.WithoutCancel(ctx)
	return errors.Join(p.deployment.Stop(ctx), cluster.Reset(ctx, p.cluster))
}
