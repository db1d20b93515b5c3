package explore

import (
	"context"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/operator"
)

// Scenario is an operator, what its user does, and how far to search.
type Scenario struct {
	// Operator is started anew for each run, and after each crash.
	Operator operator.Config
	// Command is an operator binary, in place of Operator. Its StableFor is 1 ms by default.
	Command operator.Command
	// Steps are done in order, and are numbered from 1.
	Steps []Step
	// Check is optional: the user's own assertion on the end state.
	Check Step
	// Always is optional: an assertion on every state that the cluster goes through, as in framework.Always.
	Always func(context.Context, client.Reader) error
	// BeforeRun resets the stand-in for an outside service. It is called before each run, while the operator is down.
	BeforeRun func(context.Context) error

	// Replay is a finding's Plan. Only that is run, and its findings have the operator's log. STEADYENV_REPLAY overrides it.
	Replay string

	// Ignore leaves objects or fields out of the comparison.
	Ignore []Mask
	// Accept has known findings, which then go to [Report.Accepted]. A finding's ID accepts
	// that one difference, whichever race leads to it. The name of a race accepts all that the race shows.
	Accept []string
	// ExpectReconcileErrors has parts of the errors with which reconciles may keep failing.
	ExpectReconcileErrors []string
	// EveryStep compares the state after each step, and not only at the end.
	EveryStep bool
	// OlderState adds restarts after which the operator's caches first show an earlier state. With
	// client-go 0.35 or later on Kubernetes 1.34 or later that is rare: it needs a streaming list to fail first.
	OlderState bool

	// MaxTrials ends the search after so many cases, which are the same on every machine. A search that the Timeout or
	// the context's deadline ends cannot pass. What has been seen within the Timeout is followed up for at most 30 s more.
	// Zero is no limit.
	MaxTrials int
	Timeout   time.Duration
	// Shard is this machine's part of the plans. By default that is what STEADYENV_SHARD says, or else all of them.
	Shard Shard
	// Pool lends further clusters, of the same configuration, on which cases run at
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
	// Name is spelled as in a finding, with "*" for the part that is generated. "db-N" stands for db-0, db-1 and so on.
	Name string
	// Field is spelled as in a finding, like "status.conditions[type=Ready]", and covers what is
	// below it. "[*]" stands for any item of a list. Without a Field the whole object is left out.
	Field string
}

// Shard is one of Count equal parts of the plans. Index counts from 0.
type Shard struct{ Index, Count int }
