package audit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/explore"
	"github.com/steadyenv/steadyenv/internal/search"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/play"
	"github.com/steadyenv/steadyenv/operator"
)

// Config is an operator, its samples, and how far to search.
type Config struct {
	// Project is a repository's root, which supplies whatever else is left unset: the install, the operator and the samples.
	Project string
	// Operator is started anew for each run of a case.
	Operator operator.Config
	// Command is an operator binary, in place of Operator. It gets an empty home and, of this process's variables, only a few and its Env.
	Command operator.Command
	// Samples are files or directories of manifests, such as config/samples.
	Samples []string
	// Objects are samples that are built in Go. They are treated as one more file.
	Objects []client.Object
	// Previous adds the check of an upgrade from that release.
	Previous *Release

	// BeforeRun resets the stand-in for an outside service. It is called before each run, while the operator is down.
	BeforeRun func(context.Context) error
	// MaxPerCheck limits each sample's changes of a field, and its races to half as many.
	// By default all samples share a budget that lasts for 300 cases and 60 races of a small sample.
	// A negative number means all. The likeliest come first.
	MaxPerCheck int

	// The rest is as in [explore.Scenario], with a case's name in place of a plan.
	Always                func(context.Context, client.Reader) error
	Replay                string
	Ignore                []explore.Mask
	Accept                []string
	ExpectReconcileErrors []string
	MaxTrials             int
	Timeout               time.Duration
	Shard                 explore.Shard
	Pool                  *cluster.Pool
	RESTConfigFor         func(context.Context, *cluster.Cluster) (*rest.Config, error)
}

// Release is an earlier release of the operator. It runs with the cluster's webhook configurations.
type Release struct {
	Operator operator.Config
	// Command is a binary, in place of Operator.
	Command operator.Command
	// CRDs are the release's, and the cluster's own by default.
	CRDs []crdinstall.Source
}

// enoughAfter ends an audit with no limit of its own once it has a finding. The cases of a slow binary could take hours, and would not change the verdict.
const enoughAfter = 10 * time.Minute

// options returns what an audit shares with Explore.
func (cfg *Config) options() search.Options {
	opts := search.Options{
		Config: play.Config{
			Operator: isolated(cfg.Operator, cfg.Command), RESTConfigFor: cfg.RESTConfigFor,
			ExpectReconcileErrors: cfg.ExpectReconcileErrors, BeforeRun: cfg.BeforeRun, Always: cfg.Always,
		},
		Accept: cfg.Accept, Replay: cfg.Replay, MaxTrials: cfg.MaxTrials, Timeout: cfg.Timeout, Shard: search.Shard(cfg.Shard), Pool: cfg.Pool,
	}
	if cfg.Timeout == 0 && cfg.MaxTrials == 0 && cfg.MaxPerCheck == 0 {
		opts.EnoughAfter = enoughAfter
	}
	for _, mask := range cfg.Ignore {
		opts.Ignore = append(opts.Ignore, compare.Mask(mask))
	}
	if old := cfg.Previous; old != nil {
		opts.Previous, opts.PreviousCRDs = isolated(old.Operator, old.Command), old.CRDs
	}
	return opts
}

// isolated keeps the user's credentials from a binary, which an audit gives values that nobody has checked.
func isolated(config operator.Config, command operator.Command) play.Operator {
	command.Isolated = true
	return play.Operator{Config: config, Command: command}
}

func (cfg *Config) validate() error {
	opts := cfg.options()
	if err := opts.Operator.Validate(); err != nil {
		return err
	}
	if err := opts.Previous.Validate(); err != nil && cfg.Previous != nil {
		return fmt.Errorf("the previous release: %w", err)
	}
	if len(cfg.Samples)+len(cfg.Objects) == 0 && cfg.Project == "" {
		return errors.New("there is no sample; name files or directories in Samples, or give Objects")
	}
	return nil
}
