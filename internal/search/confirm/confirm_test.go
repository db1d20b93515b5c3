package confirm

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"unicode"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/excuses"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/played"
	"github.com/steadyenv/steadyenv/internal/search/rules"
)

// scripted plays no cluster. Each run of a race fails in the ways of its turn, one for each letter, and then as in the last turn for ever.
// A capital letter is a panic, and any other a failed Check.
type scripted struct {
	turns []string
	cares []played.Care
	// healsAt is the turn in which the operator turns out to need more time.
	healsAt int
}

func (*scripted) Hider() secrets.Hider { return secrets.Hider{} }

func (s *scripted) Play(_ context.Context, p plan.Plan, care played.Care) (*played.Run, error) {
	r := played.New(nil)
	r.Steps = make([]played.Step, 1+len(p.Steps))
	if p.Shared {
		return r, nil
	}
	for _, letter := range s.turns[min(len(s.cares), len(s.turns)-1)] {
		kind := map[bool]played.FailureKind{true: played.Panicked, false: played.CheckFailed}[unicode.IsUpper(letter)]
		r.Failures = append(r.Failures, played.Failure{Kind: kind, Text: string(letter), Detail: string(letter)})
	}
	s.cares = append(s.cares, care)
	r.Habits.HealsLate = len(s.cares) == s.healsAt
	return r, nil
}

const raceName = "crash after create secrets default/key"

func examine(t *testing.T, player *scripted, accept ...string) Outcome {
	race, err := plan.ParseRace(raceName, 1)
	NewWithT(t).Expect(err).To(Succeed())
	x := &Examiner{Accepted: ParseAccepted(accept), IsKnown: func(*Sighting) bool { return false }}
	o, err := x.Examine(t.Context(), t.Context(), player, plan.Case{Name: raceName, Plan: plan.Plan{Steps: make([]plan.Step, 1)}.Under(race)})
	NewWithT(t).Expect(err).To(Succeed())
	return o
}

func shows(text string, hits, replays int) OmegaMatcher {
	return And(HaveField("Text", text), HaveField("Hits", hits), HaveField("Replays", replays))
}

// gated is a player whose runs end when its gate is closed.
type gated struct {
	scripted
	gate chan struct{}
	runs atomic.Int32
}

func (g *gated) Play(ctx context.Context, p plan.Plan, care played.Care) (*played.Run, error) {
	g.runs.Add(1)
	<-g.gate
	return g.scripted.Play(ctx, p, care)
}

func TestOnlyOneLabPlaysTheFirstRunOfASharedPlan(t *testing.T) {
	g, player, archive := NewWithT(t), &gated{gate: make(chan struct{})}, &Archive{}
	var labs sync.WaitGroup
	for range 3 {
		labs.Go(func() { archive.Inquire(t.Context(), player, plan.Case{}).First(plan.Plan{Shared: true}) })
	}
	g.Eventually(player.runs.Load).ShouldNot(BeZero())
	g.Consistently(player.runs.Load).Should(BeEquivalentTo(1))
	close(player.gate)
	labs.Wait()
	g.Expect(player.runs.Load()).To(BeEquivalentTo(1))
}

func TestEachLabPlaysOneOfTheRunsThatConfirmAFinding(t *testing.T) {
	archive, open := &Archive{}, make(chan struct{})
	close(open)
	for _, want := range []int{usualRuns, 1} {
		player := &gated{gate: open}
		archive.Inquire(t.Context(), player, plan.Case{}).Nth(plan.Plan{Shared: true}, usualRuns-1)
		NewWithT(t).Expect(player.runs.Load()).To(BeEquivalentTo(want))
	}
}

func TestNoiseBesideAFindingIsShownAndDoesNotUnconfirmIt(t *testing.T) {
	NewWithT(t).Expect(examine(t, &scripted{turns: []string{"an", "a"}})).
		To(And(HaveField("Sightings", ConsistOf(shows("a", 5, 5))), HaveField("Unconfirmed", ConsistOf(shows("n", 0, 5)))))
}

func TestAFindingThatComesSometimesIsFollowedUp(t *testing.T) {
	NewWithT(t).Expect(examine(t, &scripted{turns: []string{"a", "", "", "", "a", "", "", "", "a", ""}}).Sightings).To(ConsistOf(shows("a", 2, 8)))
}

func TestAPanicAndAnAcceptedFindingNeedNoReplay(t *testing.T) {
	player := &scripted{turns: []string{"Pa"}}
	g := NewWithT(t)
	g.Expect(examine(t, player, "check-fails a").Sightings).To(HaveLen(2))
	g.Expect(player.cares).To(HaveLen(1))
}

func TestWhatMoreTimeCuresIsNoFinding(t *testing.T) {
	g, player := NewWithT(t), &scripted{turns: []string{"a", ""}, healsAt: 2}
	g.Expect(examine(t, player)).To(And(HaveField("Sightings", BeEmpty()), HaveField("Unconfirmed", BeEmpty())))
	g.Expect(player.cares).To(HaveExactElements(HaveField("Suspects", BeEmpty()), HaveField("Suspects", ConsistOf(1))))
}

func TestAFindingNeedsEnoughUndisturbedRuns(t *testing.T) {
	for _, c := range []struct {
		excuse              *excuses.Excuse
		hits, replays, runs int
		proven              bool
	}{
		{nil, 3, 3, usualRuns, true}, {nil, 3, 3, usualRuns - 1, false}, {nil, 2, 2, mostRuns, false},
		{nil, 3, 6, usualRuns, false}, {nil, 3, maxReplays, usualRuns, true}, {excuses.OnlyHistory, 2, 2, 4, true},
	} {
		seen := &Sighting{Hits: c.hits, Replays: c.replays, baselineRuns: c.runs}
		seen.Excuse, seen.Against = c.excuse, &plan.Plan{}
		NewWithT(t).Expect(seen.IsProven()).To(Equal(c.proven), "%+v", c)
	}
}

func TestANoteGetsFewerReplaysThanAFinding(t *testing.T) {
	g, seen := NewWithT(t), &Sighting{Hits: 1, Replays: 3}
	g.Expect(seen.IsHopeless()).To(BeFalse())
	seen.Excuse = excuses.OnlyHistory
	g.Expect(seen.IsHopeless()).To(BeTrue())
}

func TestAProvenFindingVouchesOnlyForItsOwnCause(t *testing.T) {
	x := &Examiner{Accepted: ParseAccepted(nil), IsKnown: func(*Sighting) bool { return false }}
	proven, rare := &Sighting{Hits: 2, Replays: 2}, &Sighting{Replays: 2}
	rare.Evidence, rare.Rule = &evidence.Evidence{}, rules.ChangesAtRest
	for _, causes := range [][2]string{{"a", "a"}, {"a", "b"}, {"", ""}} {
		proven.Cause, rare.Cause = causes[0], causes[1]
		NewWithT(t).Expect(x.isSettled(rare, []*Sighting{proven, rare})).To(Equal(causes[1] == "a"), "%q", causes)
	}
}

// The keys are those of format 1, with the finding that each is about and, where the key says enough, one that it is not about.
func TestEachKeyOfFormat1NamesItsFinding(t *testing.T) {
	finding := func(rule *rules.Rule, resource, field string) *Sighting {
		seen := &Sighting{}
		seen.Evidence, seen.Rule, seen.Field = &evidence.Evidence{Case: plan.Case{Name: "Stall a: create", Sample: &plan.Sample{}}}, rule, field
		seen.Object = compare.ID{Resource: resource, Namespace: "default", Name: "a"}
		seen.Difference = compare.Difference{ID: seen.Object, Kind: compare.Changed, Field: objdiff.Field{Path: field}}
		return seen
	}
	for key, about := range map[string]*Sighting{
		"the operator panicked at a.go:12: no stall":                            finding(rules.Panic, "", ""),
		"a panic at a.go:12":                                                    finding(rules.Panic, "", ""),
		`the operator failed: cannot update resource "configmaps"`:              finding(rules.RequestDenied, "configmaps", "update"),
		"the operator did not settle: a write loop":                             finding(rules.WriteLoop, "configmaps", "data.a"),
		"the server refuses its services: metadata.name":                        finding(rules.WriteRefused, "services", "metadata.name"),
		"a reconcile keeps failing: the renderer has said: unknown key":         finding(rules.ReconcileFails, "", ""),
		"it is stuck after damage to its configmaps":                            finding(rules.ReconcileFails, "", ""),
		"two of stalls.example.com collide in another namespace":                finding(rules.NeighboursCollide, "clusterroles", ""),
		"stalls.example.com never go, for the finalizer example.com/a":          finding(rules.DeletionStuck, "stalls.example.com", ""),
		"secrets are left after the deletion of stalls.example.com":             finding(rules.ChildLeaked, "secrets", ""),
		"services are missing or left over after a change":                      finding(rules.ChildLeftOver, "services", ""),
		"the children keep labels or annotations that were taken back":          finding(rules.ChangeIgnored, "services", "spec.template.metadata.labels.a"),
		"the children's metadata does not follow a change":                      finding(rules.ChangeIgnored, "services", "metadata.finalizers"),
		"spec.template of deployments.apps a does not follow a change":          finding(rules.ChangeIgnored, "deployments.apps", "spec.template.spec.volumes"),
		"configmaps a does not follow a change":                                 finding(rules.ChangeIgnored, "configmaps", "data.size"),
		"the second of stalls.example.com with one name differs from the first": finding(rules.ChildMissing, "configmaps", ""),
		"it does not notice changes to secrets":                                 finding(rules.ChangeUnnoticed, "secrets", ""),
		"it changes secrets default/a with no cause":                            finding(rules.ChangesAtRest, "secrets", "data.password"),
		"status.observedGeneration of stalls.example.com is behind":             finding(rules.GenerationBehind, "stalls.example.com", ""),
		"stalls.example.com do not recover from a refused change":               finding(rules.StatusNotRecovered, "stalls.example.com", ""),
		"stalls.example.com lose something in version v1beta1":                  finding(rules.VersionLosesField, "stalls.example.com", ""),
		"old stalls.example.com can no longer be updated":                       finding(rules.UpgradeFreezes, "stalls.example.com", ""),
		"the upgrade changes the pod template of deployments.apps default/a":    finding(rules.UpgradeDisturbs, "deployments.apps", ""),
		"secrets default/a differs in data.key":                                 finding(rules.RaceEndsWrong, "secrets", "data.key"),
	} {
		g, accepted := NewWithT(t), ParseAccepted([]string{"Stall a: create => " + key})
		g.Expect(accepted.Covers(about)).To(BeTrue(), key)
		g.Expect(accepted.Covers(finding(rules.ReadyWithoutPods, about.Object.Resource, about.Field))).To(BeFalse(), key)
	}
}

func (*scripted) HasNodes() bool                 { return false }
func (*scripted) AddNodes(context.Context) error { return nil }
