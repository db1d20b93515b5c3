package bench

import (
	"fmt"
	"testing"
)

// spread is how much a ratio varies between runs on one machine.
const spread = 1.25

// reached has the ratios that the code is known to reach, where those miss the target or are close to it.
// A benchmark fails on a loss against these beyond the spread. Any other row fails if it misses its target.
var reached = map[string]float64{
	"from a snapshot":                                      3.5,
	"from a snapshot, one small CRD changed":               3.4,
	"one small CRD, from a snapshot":                       2.2,
	"4 x 3 clusters, against 12 starts in a row":           2.6,
	"from a kept cluster":                                  86,
	"kept, with an Env to fill":                            61,
	"kept, with controllers and an operator with webhooks": 13.5,
	"time for a reconcile, against a bare manager":         1.09,
	"operator start, against a hand-written one":           1.41,
	"a trial with nodes, against one without":              2.65,
}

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
