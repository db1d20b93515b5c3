package bench

import (
	"fmt"
	"testing"
)

// spread is how much a ratio varies between runs on one machine.
const spread = 1.25

// reached has the ratios that the code is known to reach, where they are not the target's.
// A benchmark fails on a loss against these beyond the spread. Any other row fails if it misses its target.
var reached = map[string]float64{}

// faster records how many times as long as ours the baseline takes.
func faster(b *testing.B, what string, baseline, ours, target float64) {
	ratio, least := baseline/ours, target
	if known, ok := reached[what]; ok {
		least = known / spread
	}
	report(b, what, fmt.Sprintf("%.4g s vs %.4g s", ours, baseline), fmt.Sprintf("%.2f x faster (target %g)", ratio, target), ratio >= target, ratio >= least)
}

// atMost records how many times the baseline ours is.
func atMost(b *testing.B, what, unit string, baseline, ours, target float64) {
	ratio, most := ours/baseline, target
	if known, ok := reached[what]; ok {
		most = known * spread
	}
	report(b, what, fmt.Sprintf("%.4g %s vs %.4g %[2]s", ours, unit, baseline), fmt.Sprintf("%.2f x (target %g)", ratio, target), ratio <= target, ratio <= most)
}

// record is for a result that is no ratio.
func record(b *testing.B, what, values, ratio string, met bool) {
	report(b, what, values, ratio, met, met)
}

func report(b *testing.B, what, values, ratio string, met, held bool) {
	verdict := "met"
	switch {
	case !held:
		verdict = "LOST"
		b.Errorf("%s: %s", what, ratio)
	case !met:
		verdict = "short of its target"
	}
	results = append(results, fmt.Sprintf("%-60s %-28s %-30s %s", what, values, ratio, verdict))
}
