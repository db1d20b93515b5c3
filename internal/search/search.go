// Package search is the engine of Explore and Audit. It runs the cases that checks
// propose, follows up what they show, and tells what it has confirmed.
package search

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

const progressEvery = 10 * time.Second

// Run asks each check for its cases, and tries them, from the cluster's state at the call. It leaves
// the cluster as it found it. Findings are not errors, but a search that would pass for having shown nothing is.
func Run[F Told](ctx context.Context, c *cluster.Cluster, cfg Config, checks ...Check) (*Report[F], error) {
	if err := cfg.complete(c); err != nil {
		return nil, err
	}
	s := &search{cfg: &cfg, learnt: newLearnt(cfg.Ignore), shown: time.Now(), accepts: parseAccepts(cfg.Accept)}
	s.announce = func(f Finding) { logs.Info(ctx, "confirmed: "+F(f).Summary()) }
	// The Timeout ends first tries, and lets a difference that has been seen be followed up.
	s.limited = ctx
	if cfg.Timeout > 0 {
		var cancel context.CancelFunc
		s.limited, cancel = poll.Within(ctx, cfg.Timeout)
		defer cancel()
	}
	first, err := openLab(s.limited, c, s.cfg, s.learnt)
	if err != nil {
		return nil, err
	}
	report, err := searchOn[F](ctx, s, first, checks)
	if err := errors.Join(err, first.close(ctx)); err != nil {
		return nil, err
	}
	return report, nil
}

func searchOn[F Told](ctx context.Context, s *search, first *Lab, checks []Check) (*Report[F], error) {
	if err := s.propose(s.limited, first, checks); err != nil {
		return nil, err
	}
	logs.Info(ctx, "searching", "cases", len(s.entries))
	if err := s.spread(ctx, first); err != nil && !errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
		return nil, err
	}
	report := newReport[F](s)
	return report, report.shownNothing(s.cfg.Replay != "")
}

// search hands out the cases, and gathers what has come of them.
type search struct {
	cfg      *Config
	learnt   *learnt
	accepts  []accept
	limited  context.Context
	announce func(Finding)
	// entries has the cases of this shard, in their order.
	entries []*entry

	mu          sync.Mutex
	taken       int
	shown       time.Time
	sightings   []*sighting
	unconfirmed []string
}

// entry is a case, with what has become of it.
type entry struct {
	Case
	order int
	// These are guarded by the search's mutex.
	tried, skipped bool
	took           time.Duration
}

// propose chooses the cases to try, and their order.
func (s *search) propose(ctx context.Context, lab *Lab, checks []Check) error {
	var all []Case
	for _, check := range checks {
		cases, err := check.Cases(ctx, lab)
		if err != nil {
			return err
		}
		all = append(all, cases...)
	}
	if len(all) == 0 && s.cfg.Replay == "" {
		return errors.New("there is no case to try, so a search would show nothing")
	}
	wanted := []string{s.cfg.Replay}
	if s.cfg.Replay == "" {
		// The accepted cases come first and in every shard, since they say what else is accepted.
		wanted = nil
		for _, a := range s.accepts {
			wanted = append(wanted, a.name)
		}
	}
	var chosen []Case
	for _, name := range wanted {
		if c, found := findCase(name, all, checks); found {
			chosen = append(chosen, c)
		}
	}
	if s.cfg.Replay == "" {
		chosen = append(chosen, slices.DeleteFunc(InTurns(all), func(c Case) bool { return !s.cfg.Shard.has(c.Name) })...)
	} else if len(chosen) == 0 {
		return fmt.Errorf("there is no case %q to replay; copy its name from a finding", s.cfg.Replay)
	}
	taken := map[string]bool{}
	for _, c := range chosen {
		if !taken[c.Name] {
			taken[c.Name], s.entries = true, append(s.entries, &entry{Case: c, order: len(s.entries)})
		}
	}
	return nil
}

func findCase(name string, proposed []Case, checks []Check) (Case, bool) {
	if i := slices.IndexFunc(proposed, func(c Case) bool { return c.Name == name }); i >= 0 {
		return proposed[i], true
	}
	for _, check := range checks {
		if parser, ok := check.(Parser); ok {
			if c, err := parser.Parse(name); err == nil {
				return c, true
			}
		}
	}
	return Case{}, false
}

// InTurns gives the first case of each kind, then the second of each, and so on.
func InTurns(cases []Case) []Case {
	turns, kinds, counts := map[string]int{}, map[string]int{}, map[string]int{}
	for _, c := range cases {
		if counts[c.Kind] == 0 {
			kinds[c.Kind] = len(kinds)
		}
		turns[c.Name] = counts[c.Kind]
		counts[c.Kind]++
	}
	return slices.SortedStableFunc(slices.Values(cases), func(a, b Case) int {
		return cmp.Or(turns[a.Name]-turns[b.Name], kinds[a.Kind]-kinds[b.Kind])
	})
}

// spread works through the cases in the first lab, and in as many as the pool can lend meanwhile.
func (s *search) spread(ctx context.Context, first *Lab) error {
	wanted, enough := context.WithCancel(ctx)
	defer enough()
	workers := []func(context.Context) error{func(ctx context.Context) error {
		defer enough()
		return s.work(ctx, first)
	}}
	if pool := s.cfg.Pool; pool != nil {
		for range min(pool.Size(), len(s.entries)-1) {
			workers = append(workers, func(ctx context.Context) error {
				c, err := pool.Take(wanted)
				if err != nil && wanted.Err() != nil {
					return nil
				} else if err != nil {
					return err
				}
				return errors.Join(s.help(ctx, first, c), pool.Release(context.WithoutCancel(ctx), c))
			})
		}
	}
	return catch.Parallel(ctx, workers...)
}

// help makes sure that a pool's cluster behaves like the first, and then works on it.
func (s *search) help(ctx context.Context, first *Lab, c *cluster.Cluster) (err error) {
	if err := first.copyTo(ctx, c); err != nil {
		return err
	}
	lab, err := openLab(ctx, c, s.cfg, s.learnt)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lab.close(ctx)) }()
	if b := s.learnt.firstBaseline(); b != nil {
		r, err := lab.extend(ctx, b)
		if err != nil {
			return err
		}
		if len(r.Failures) > 0 {
			return fmt.Errorf("%s, a run ends differently on the pool's cluster %q; do the steps use the client and the Cluster that they are given? %s", b.Name, c.Name(), r.Failures[0].Text)
		}
	}
	return s.work(ctx, lab)
}

func (s *search) work(ctx context.Context, lab *Lab) error {
	for e := s.take(ctx); e != nil; e = s.take(ctx) {
		if err := s.examine(ctx, lab, e); err != nil {
			return fmt.Errorf("trying %q: %w", e.Name, err)
		}
	}
	return nil
}

// take returns nil when the search is over.
func (s *search) take(ctx context.Context) *entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.taken == len(s.entries) || s.taken == s.cfg.MaxTrials && s.taken > 0 || s.limited.Err() != nil {
		return nil
	}
	if time.Since(s.shown) > progressEvery {
		s.shown = time.Now()
		logs.Info(ctx, fmt.Sprintf("searching: %d of %d tried", s.taken, len(s.entries)))
	}
	s.taken++
	return s.entries[s.taken-1]
}

func (s *search) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}
