package search

import (
	"context"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

type finding Finding

func (finding) Summary() string { return "" }

// showing is a case whose tries show these differences in turn, and then the last ones for ever.
// Each letter is one difference. "!" is a panic, "?" is harmless, and "-" skips the try.
func showing(name string, tries ...string) Case {
	family, _, _ := strings.Cut(name, " ")
	return Case{Name: name, Kind: family, Family: family, Try: func(context.Context, *Lab) (Outcome, error) {
		outcome := Outcome{Skipped: tries[0] == "-"}
		for _, letter := range tries[0] {
			grade := map[rune]Grade{'!': Panicked, '?': Harmless}[letter]
			outcome.Differences = append(outcome.Differences, Difference{Key: string(letter), Grade: grade, Certain: grade == Panicked})
		}
		tries = tries[min(1, len(tries)-1):]
		return outcome, nil
	}}
}

type fixedCases []Case

func (f fixedCases) Cases(context.Context, *Lab) ([]Case, error) { return f, nil }

// judge searches cases that need no cluster.
func judge(t *testing.T, cfg Config, cases ...Case) (*Report[finding], error) {
	s := &search{cfg: &cfg, learnt: newLearnt(nil), accepts: parseAccepts(cfg.Accept), limited: t.Context(), announce: func(Finding) {}}
	return searchOn[finding](t.Context(), s, &Lab{}, []Check{fixedCases(cases)})
}

func shows(plan string, differences ...any) OmegaMatcher {
	return And(HaveField("Plan", plan), HaveField("Differences", ConsistOf(differences...)))
}

func TestNoiseBesideADifferenceIsShownAndDoesNotUnconfirmIt(t *testing.T) {
	NewWithT(t).Expect(judge(t, Config{}, showing("crash 1", "an", "a"))).To(And(
		HaveField("Findings", ConsistOf(shows("crash 1", "a"))),
		HaveField("Unconfirmed", ConsistOf("crash 1: n (again in 0 of 5 replays)"))))
}

func TestADifferenceThatComesSometimesIsFollowedUp(t *testing.T) {
	NewWithT(t).Expect(judge(t, Config{}, showing("crash 1", "a", "", "", "", "a", "", "", "", "a", ""))).
		To(HaveField("Findings", ConsistOf(shows("crash 1", "a (in 3 of 9 tries)"))))
}

func TestFindingsAreGroupedByTheirCasesAndSortedByGrade(t *testing.T) {
	NewWithT(t).Expect(judge(t, Config{}, showing("crash 1", "abc?"), showing("crash 2", "ab"), showing("crash 3", "!", ""))).To(And(
		HaveField("Findings", HaveExactElements(
			shows("crash 3", "!"), And(shows("crash 1", "a", "b"), HaveField("AlsoBy", ConsistOf("crash 2"))), shows("crash 1", "c"))),
		HaveField("Notes", ConsistOf(shows("crash 1", "?")))))
}

func TestAnAcceptReachesOneDifferenceInOneFamily(t *testing.T) {
	NewWithT(t).Expect(judge(t, Config{Accept: []string{"crash 1 => a"}}, showing("crash 1", "ab"), showing("crash 2", "a"), showing("miss 1", "a"))).To(And(
		HaveField("Accepted", ConsistOf(And(shows("crash 1", "a"), HaveField("AlsoBy", ConsistOf("crash 2"))))),
		HaveField("Findings", ConsistOf(shows("crash 1", "b"), shows("miss 1", "a")))))
}

func TestKindsTakeTurnsAndNoCaseIsDroppedUncounted(t *testing.T) {
	NewWithT(t).Expect(judge(t, Config{MaxTrials: 3}, showing("crash 1", ""), showing("crash 2", "-"), showing("crash 3", ""), showing("lag 1", ""))).
		To(And(HaveField("Trials", 3), HaveField("NotTriggered", 1), HaveField("Untried", ConsistOf("crash 3"))))
}

func TestASearchThatHasShownNothingIsAnError(t *testing.T) {
	for want, search := range map[string]struct {
		cfg   Config
		cases []Case
	}{
		"no case to try":     {},
		"none of 1 trials":   {cases: []Case{showing("crash 1", "-")}},
		"matches no finding": {Config{Accept: []string{"crash 1 => a"}}, []Case{showing("crash 1", "")}},
		"to replay":          {Config{Replay: "crash 2"}, []Case{showing("crash 1", "")}},
	} {
		_, err := judge(t, search.cfg, search.cases...)
		NewWithT(t).Expect(err).To(MatchError(ContainSubstring(want)))
	}
}

func TestAFindingNeedsEnoughUndisturbedRuns(t *testing.T) {
	for _, c := range []struct {
		grade               Grade
		hits, replays, runs int
		proven              bool
	}{
		{Wrong, 3, 3, usualRuns, true}, {Wrong, 3, 3, usualRuns - 1, false}, {Wrong, 2, 2, mostRuns, false},
		{Wrong, 3, 6, usualRuns, false}, {Wrong, 3, maxReplays, usualRuns, true}, {Harmless, 2, 2, 4, true},
	} {
		d := Difference{Grade: c.grade, baseline: &Baseline{runs: make([]*Recording, c.runs)}}
		d.Object.Resource = "secrets"
		NewWithT(t).Expect((&sighting{Difference: d, hits: c.hits, replays: c.replays}).isProven()).To(Equal(c.proven), "%+v", c)
	}
}
