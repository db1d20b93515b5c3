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

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/operator"
)

// Config is what all cases of a search share. The fields without a comment are as in explore.Scenario.
type Config struct {
	Operator              Operator
	RESTConfigFor         func(context.Context, *cluster.Cluster) (*rest.Config, error)
	ExpectReconcileErrors []string
	// BeforeRun resets what is outside the cluster. It is called before each run, while the operator is down.
	BeforeRun func(context.Context) error
	Always    func(context.Context, client.Reader) error
	Ignore    []compare.Mask
	Accept    []string
	Replay    string
	MaxTrials int
	Timeout   time.Duration
	Shard     Shard
	Pool      *cluster.Pool
}

// Operator is either managers in this process or a binary.
type Operator struct {
	Config  operator.Config
	Command operator.Command
}

func (o *Operator) isBinary() bool { return o.Command.Path != "" }

func (o *Operator) restConfig() *rest.Config {
	return cmp.Or(o.Config.RESTConfig, o.Command.RESTConfig)
}

// Shard is one of Count equal parts of the cases. Index counts from 0.
type Shard struct{ Index, Count int }

func (s Shard) has(name string) bool {
	sum := sha256.Sum256([]byte(name))
	return s.Count == 0 || int(binary.BigEndian.Uint16(sum[:]))%s.Count == s.Index
}

// complete applies the variables, and checks the result.
func (cfg *Config) complete(c *cluster.Cluster) error {
	rc, err := running.Of(c)
	if err != nil {
		return err
	}
	variables := rc.Describe().Blueprint.Settings
	cfg.Replay = strings.TrimSpace(cmp.Or(variables.Replay, cfg.Replay))
	cfg.Shard = cmp.Or(cfg.Shard, Shard{variables.ShardIndex, variables.ShardCount})
	switch {
	case cfg.Operator.isBinary() == (cfg.Operator.Config.Setup != nil):
		return errors.New("it needs either Operator.Setup or Command.Path")
	case cfg.MaxTrials < 0 || cfg.Timeout < 0:
		return errors.New("MaxTrials and Timeout must not be negative")
	case cfg.Shard != Shard{} && (cfg.Shard.Index < 0 || cfg.Shard.Index >= cfg.Shard.Count):
		return fmt.Errorf("there is no shard %d of %d; Index counts from 0", cfg.Shard.Index, cfg.Shard.Count)
	case slices.Contains(cfg.Ignore, compare.Mask{}):
		return errors.New("an empty Mask would ignore everything")
	case cfg.Pool != nil && cfg.Pool.Size() < 1:
		return errors.New("the Pool has no cluster to lend; give it a size of 1 or more")
	case cfg.Pool != nil && cfg.Operator.restConfig() != nil && cfg.RESTConfigFor == nil:
		return errors.New("the operator's RESTConfig leads to one cluster only; with a Pool, set RESTConfigFor")
	}
	return nil
}
