package handover

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/host/keeper"
)

// distance counts the CRDs that must be added, removed or replaced. It is not
// near unless at least half of all the names are in both, so that packages with
// CRDs of their own do not take each other's clusters.
func distance(have, want map[string]string) (changes int, near bool) {
	names, shared := sets.KeySet(have).Union(sets.KeySet(want)), 0
	for name := range names {
		if have[name] != want[name] {
			changes++
		}
		if have[name] != "" && want[name] != "" {
			shared++
		}
	}
	return changes, 2*shared >= len(names)
}

// TakeNearest makes the caller the holder of the free cluster that needs the
// fewest changes, and returns its record. The group is nil if there is none.
func TakeNearest(registry *keeper.Registry, family string, crds map[string]string, keep time.Duration) (*keeper.Group, Record) {
	changes := map[*keeper.Group]int{}
	groups := slices.DeleteFunc(registry.List(), func(g *keeper.Group) bool {
		record, err := Read(g)
		n, near := distance(record.CRDs, crds)
		changes[g] = n
		return err != nil || record.Family != family || !near || record.TimeToKeep(keep) <= 0
	})
	slices.SortStableFunc(groups, func(a, b *keeper.Group) int { return changes[a] - changes[b] })
	for _, g := range groups {
		if !g.Take(keep) {
			continue
		}
		// Another holder may have come and gone since the first reading.
		if record, err := Read(g); err == nil {
			return g, record
		}
		_ = g.End() // if this fails, the group's keeper ends it
	}
	return nil, Record{}
}
