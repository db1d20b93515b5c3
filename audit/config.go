package audit

import (
	"context"
	"errors"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/explore"
	"github.com/steadyenv/steadyenv/internal/search"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/operator"
)

// Config is an operator, its samples, and how far to search.
type Config struct {
	// Project is a repository's root, which supplies whatever else is left unset: the install, the operator and the samples.
	Project string
	// Operator is started anew for each run of a case.
	Operator operator.Config
	// Command is an operator binary, in place of Operator.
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
	// It is 80 by default, and a negative number means all. The likeliest come first.
	MaxPerCheck int

	// The rest is as in [explore.Scenario], with a case's name in place of a plan.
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

const defaultMaxPerCheck = 80

func (cfg *Config) isBinary() bool { return cfg.Command.Path != "" }

func (cfg *Config) validate() error {
	switch old := cfg.Previous; {
	case cfg.isBinary() == (cfg.Operator.Setup != nil):
		return errors.New("an audit needs either Operator.Setup or Command.Path")
	case len(cfg.Samples)+len(cfg.Objects) == 0:
		return errors.New("there is no sample; name files or directories in Samples, or give Objects")
	case old != nil && (old.Command.Path != "") == (old.Operator.Setup != nil):
		return errors.New("the previous release needs either Operator.Setup or Command.Path")
	}
	return nil
}

// revisions record what an object has been, so they depend on the route, and nothing runs from them.
const revisions = "controllerrevisions.apps"

func (cfg *Config) search() search.Config {
	masks := []compare.Mask{{Resource: revisions}}
	for _, mask := range cfg.Ignore {
		masks = append(masks, compare.Mask(mask))
	}
	return search.Config{
		Operator: search.Operator{Config: cfg.Operator, Command: cfg.Command}, RESTConfigFor: cfg.RESTConfigFor,
		ExpectReconcileErrors: cfg.ExpectReconcileErrors, BeforeRun: cfg.BeforeRun, Ignore: masks, Accept: cfg.Accept,
		Replay: cfg.Replay, MaxTrials: cfg.MaxTrials, Timeout: cfg.Timeout, Shard: search.Shard(cfg.Shard), Pool: cfg.Pool,
	}
}
