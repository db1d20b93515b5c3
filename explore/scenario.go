package explore

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/operator"
)

// Step is what a user of the operator does, such as creating or changing an
// object. It is called once in every trial, so it must make its objects anew
// each time. The operator finishes its work before the next step begins.
type Step func(context.Context, client.Client) error

// Scenario is an operator, what its user does, and how far to search.
type Scenario struct {
	// Operator is started anew for each trial, and after each crash.
	Operator operator.Config
	// Command is an operator binary, in place of Operator. Its StableFor is 1 ms by default.
	Command operator.Command
	// Steps are done in order, and are numbered from 1.
	Steps []Step
	// Check is optional: the user's own assertion on the end state.
	Check Step
	// Replay is a finding's Plan. Only that is run, with the operator's log.
	Replay string

	// Ignore leaves objects or fields out of the comparison.
	Ignore []Mask
	// Accept has the plans of known findings, which then go to [Report.Accepted].
	Accept []string
	// ExpectReconcileErrors has parts of the errors with which reconciles may keep failing.
	ExpectReconcileErrors []string
	// EveryStep compares the state after each step, and not only at the end.
	EveryStep bool
	// OlderState adds restarts after which the operator's caches first show an earlier
	// state. That cannot happen to client-go 0.35 or later on Kubernetes 1.34 or later.
	OlderState bool

	// MaxTrials and Timeout end the search early, as the context's deadline does. Zero is no limit.
	MaxTrials int
	Timeout   time.Duration
	// Shard is this machine's part of the plans; all of them by default.
	Shard Shard
	// Pool lends further clusters, of the same configuration, on which trials run at
	// the same time. Setup and the steps are then called concurrently.
	Pool *cluster.Pool
	// RESTConfigFor gives the operator's config for each cluster, in place of its
	// RESTConfig. A pool needs it if the operator runs with restricted permissions.
	RESTConfigFor func(context.Context, *cluster.Cluster) (*rest.Config, error)
}

// Mask selects what is not compared. Empty fields match everything, but one must be set.
type Mask struct {
	// Resource is spelled like "pods" or "jobs.batch".
	Resource string
	// Name is an object's name, or the prefix of a generated one followed by "*".
	Name string
	// Field is spelled as in a finding, like "status.attempts", and covers what is
	// below it. "[*]" stands for any item of a list. Without a Field the whole object is left out.
	Field string
}

// Shard is one of Count equal parts of the plans. Index counts from 0.
type Shard struct{ Index, Count int }

func (s Shard) has(plan string) bool {
	sum := sha256.Sum256([]byte(plan))
	return s.Count == 0 || int(binary.BigEndian.Uint16(sum[:]))%s.Count == s.Index
}

type clusterKey struct{}

// Cluster returns the cluster on which a step runs, given the step's context, or else nil.
func Cluster(step context.Context) *cluster.Cluster {
	c, _ := step.Value(clusterKey{}).(*cluster.Cluster)
	return c
}

// FastForward returns a step that moves the operator's time on. See [operator.FastForward].
func FastForward(d time.Duration) Step {
	return func(ctx context.Context, _ client.Client) error { return operator.FastForward(ctx, d, Cluster(ctx)) }
}

func (s *Scenario) isBinary() bool { return s.Command.Path != "" }

func (s *Scenario) restConfig() *rest.Config {
	return cmp.Or(s.Operator.RESTConfig, s.Command.RESTConfig)
}

func (s *Scenario) validate() error {
	switch {
	case s.isBinary() == (s.Operator.Setup != nil):
		return errors.New("a scenario needs either Operator.Setup or Command.Path")
	case len(s.Steps) == 0 || slices.ContainsFunc(s.Steps, func(step Step) bool { return step == nil }):
		return errors.New("a scenario needs at least one step, and none may be nil")
	case s.MaxTrials < 0 || s.Timeout < 0:
		return errors.New("MaxTrials and Timeout must not be negative")
	case s.Shard != Shard{} && (s.Shard.Index < 0 || s.Shard.Index >= s.Shard.Count):
		return fmt.Errorf("there is no shard %d of %d; Index counts from 0", s.Shard.Index, s.Shard.Count)
	case slices.Contains(s.Ignore, Mask{}):
		return errors.New("an empty Mask would ignore everything")
	case s.Pool != nil && s.restConfig() != nil && s.RESTConfigFor == nil:
		return errors.New("the operator's RESTConfig leads to one cluster only; with a Pool, set RESTConfigFor")
	}
	for _, text := range s.Accept {
		if _, err := parsePlan(text, len(s.Steps)); err != nil {
			return fmt.Errorf("in Accept: %w", err)
		}
	}
	return nil
}
