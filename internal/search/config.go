package search

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/play"
	"github.com/steadyenv/steadyenv/internal/search/report"
)

// Options are what Explore and Audit share. The fields without a comment are as in explore.Scenario.
type Options struct {
	play.Config
	Accept    []string
	Replay    string
	MaxTrials int
	Timeout   time.Duration
	Shard     Shard
	Pool      *cluster.Pool
	// EnoughAfter, unless it is 0, is the time after which no further case is begun once there is a finding.
	EnoughAfter time.Duration
	// Prepare sets up a cluster of the pool, and returns the operator for it. Without it, the first cluster's state is copied there.
	Prepare func(context.Context, *cluster.Cluster) (play.Operator, error)
	// Workload lets a finding's kubectl steps restart the operator, and show its log.
	Workload report.Workload

	// runs is where the evidence of each case is saved, or "".
	runs string
}

// Shard is one of Count equal parts of the cases. Index counts from 0.
type Shard struct{ Index, Count int }

func (s Shard) has(name string) bool {
	sum := sha256.Sum256([]byte(name))
	return s.Count == 0 || int(binary.BigEndian.Uint16(sum[:]))%s.Count == s.Index
}

// complete applies the variables, and checks the result.
func (o *Options) complete(c *cluster.Cluster) error {
	rc, err := running.Of(c)
	if err != nil {
		return err
	}
	variables := rc.Describe().Blueprint.Settings
	o.Replay = strings.TrimSpace(cmp.Or(variables.Replay, o.Replay))
	o.Shard, o.KeepLog = cmp.Or(o.Shard, Shard{variables.ShardIndex, variables.ShardCount}), o.Replay != ""
	switch {
	case o.MaxTrials < 0 || o.Timeout < 0:
		return errors.New("MaxTrials and Timeout must not be negative")
	case o.Shard != Shard{} && (o.Shard.Index < 0 || o.Shard.Index >= o.Shard.Count):
		return fmt.Errorf("there is no shard %d of %d; Index counts from 0", o.Shard.Index, o.Shard.Count)
	case slices.Contains(o.Ignore, compare.Mask{}):
		return errors.New("an empty Mask would ignore everything")
	case o.Pool != nil && o.Pool.Size() < 1:
		return errors.New("the Pool has no cluster to lend; give it a size of 1 or more")
	case o.Pool != nil && o.Operator.RESTConfig() != nil && o.RESTConfigFor == nil && o.Prepare == nil:
		return errors.New("the operator's RESTConfig leads to one cluster only; with a Pool, set RESTConfigFor")
	}
	return o.Operator.Validate()
}
