package auditing

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/audit"
	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/explore"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/play"
	"github.com/steadyenv/steadyenv/internal/search/played"
	"github.com/steadyenv/steadyenv/internal/search/report"
	"github.com/steadyenv/steadyenv/internal/testkit"
	"github.com/steadyenv/steadyenv/operator"
)

func run(t *testing.T, c *cluster.Cluster, cfg audit.Config) *explore.Report {
	t.Helper()
	r, err := audit.Run(report.WithPages(t.Context(), t.TempDir()), c, cfg)
	NewWithT(t).Expect(err).To(Succeed(), r.Terminal())
	t.Log(r.Terminal())
	return r
}

func replaying(name string, cfg audit.Config) audit.Config {
	cfg.Replay = "Stall fish: " + name
	return cfg
}

// The audit starts nodes for the stall's pods, and takes them away again. Outside the soak, only the likeliest cases are run, once.
func TestACorrectOperatorHasNoFinding(t *testing.T) {
	t.Parallel()
	for i := range testkit.Volume(1, 20) {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			g, c := borrow(t, pool)
			cfg := auditOf(beatsAndPolls, recordsChanges, refusesToShrink, keepsToken, tellsReadiness)
			var runs atomic.Int64
			cfg.BeforeRun = func(context.Context) error {
				runs.Add(1)
				return nil
			}
			cfg.MaxPerCheck = 24
			if !testkit.Soaking() {
				cfg.MaxTrials = 14
			}
			r := run(t, c, cfg)
			g.Expect(r.Findings).To(BeEmpty())
			g.Expect(r.Coverage).To(And(ContainElement(ContainSubstring(" of 8 fields")), Not(ContainElement(ContainSubstring("no valid case")))))
			g.Expect(r.Tried).To(HaveKey("Stall fish: hold its first pods"))
			g.Expect(runs.Load()).To(BeNumerically(">", r.Trials))
			var nodes corev1.NodeList
			g.Expect(c.Client().List(t.Context(), &nodes)).To(Succeed())
			g.Expect(nodes.Items).To(BeEmpty())
			g.Expect(c.Kubelet()).To(BeNil())
		})
	}
}

func TestOneCauseIsOneFinding(t *testing.T) {
	g, c := borrow(t, pool)
	// A validator that is not called does not excuse this bug.
	cfg := auditOf(keepsService, hasValidator, runsNoPods)
	cfg.MaxPerCheck, cfg.MaxTrials = 2, 11
	r := run(t, c, cfg)
	g.Expect(r.Findings).To(ConsistOf(And(HaveField("AlsoBy", Not(BeEmpty())), HaveField("ID", "child-left-over Stall services/NAME"))))
	g.Expect(r.Untried).To(ContainElement("Stall fish: set spec.size to its maximum"))
	g.Expect(r.Coverage).To(ContainElement(ContainSubstring("webhooks for stalls")))
	r = run(t, c, auditOf(panicsAlways))
	g.Expect(r.Findings).To(ConsistOf(says("no stall will do")))
	g.Expect(r.Trials).To(Equal(1))
}

func TestAnAcceptedFindingHidesNoOtherAndNeedsNoReplay(t *testing.T) {
	g, c := borrow(t, pool)
	const stale = "change-ignored Stall configmaps/NAME data.size"
	runs := 0
	cfg := replaying("raise spec.size", auditOf(neverUpdates, runsNoPods))
	cfg.Accept, cfg.BeforeRun = []string{stale}, func(context.Context) error {
		runs++
		return nil
	}
	g.Expect(run(t, c, cfg)).To(And(HaveField("Findings", BeEmpty()), HaveField("Accepted", ConsistOf(HaveField("ID", stale)))))
	g.Expect(runs).To(BeNumerically("<", 15), "a confirmation takes more")
	cfg.Replay = "Stall fish: add to spec.settings"
	g.Expect(run(t, c, cfg).Findings).To(ConsistOf(HaveField("ID", "change-ignored Stall configmaps/NAME data.*")))
}

// These lines are as the release with format 1 has written them for these operators.
func TestLinesOfFormat1StayAcceptedAndAreRewritten(t *testing.T) {
	for line, want := range map[string]struct {
		trait trait
		id    string
	}{
		"Stall fish: raise spec.size => configmaps fish does not follow a change":                {neverUpdates, "change-ignored Stall configmaps/NAME data.size"},
		"Stall fish: delete configmaps default/fish => it does not notice changes to configmaps": {ignoresChildren, "change-unnoticed Stall configmaps"},
	} {
		t.Run(string(want.trait), func(t *testing.T) {
			g, c := borrow(t, pool)
			name, _, _ := strings.Cut(line, " => ")
			cfg := auditOf(want.trait, runsNoPods)
			cfg.Accept, cfg.MaxTrials = []string{line}, 1
			r := run(t, c, cfg)
			g.Expect(r.Findings).To(BeEmpty())
			g.Expect(r.Rewritten).To(Equal(map[string][]string{line: {want.id + " # " + name}}))
			cfg.Accept = r.Rewritten[line]
			g.Expect(run(t, c, cfg)).To(And(HaveField("Findings", BeEmpty()), HaveField("Accepted", HaveLen(1))))
			cfg.Operator = keeperWith(runsNoPods)
			_, err := audit.Run(t.Context(), c, cfg)
			g.Expect(err).To(MatchError(ContainSubstring("matches no finding")))
		})
	}
}

func TestChangesThatAreMadeTogetherAreShrunk(t *testing.T) {
	g, c := borrow(t, pool)
	r := run(t, c, replaying("raise spec.size and leave out spec.expose", auditOf(assumesExpose, runsNoPods)))
	g.Expect(r.Findings).To(ConsistOf(HaveField("Plan", "Stall fish: leave out spec.expose")))
}

func TestManyChangesAreScreenedInFewRuns(t *testing.T) {
	g, c := borrow(t, pool)
	crd, extras := stallCRD(), map[string]apiextensionsv1.JSONSchemaProps{}
	for i := range 24 {
		extras[fmt.Sprintf("x%02d", i)] = apiextensionsv1.JSONSchemaProps{Type: "integer"}
	}
	specOf(&crd.Spec.Versions[0])["extras"] = apiextensionsv1.JSONSchemaProps{Type: "object", Properties: extras}
	install(t, c, crd)
	// The audit is ended before its races, once it has confirmed the three findings.
	ctx, end := context.WithCancel(report.WithPages(t.Context(), t.TempDir()))
	defer end()
	confirmed := 0
	logger := funcr.New(func(_, line string) {
		if confirmed += strings.Count(line, "confirmed: "); confirmed == 3 {
			end()
		}
	}, funcr.Options{})
	r, _ := audit.Run(logr.NewContext(ctx, logger), c, auditOf(mishandlesExtras, ignoresChildren, runsNoPods))
	g.Expect(r.Findings).To(ConsistOf(
		HaveField("Plan", "Stall fish: set spec.extras.x08"), HaveField("Plan", "Stall fish: set spec.extras.x19"),
		HaveField("Plan", "Stall fish: delete configmaps default/fish")), r.Terminal())
	g.Expect(r.Notes).To(ContainElement(says("x12 is not understood")))
	g.Expect(r.Tried).To(And(HaveKey(HaveSuffix("more in turn")), Not(HaveKey("Stall fish: set spec.extras.x01")), Not(HaveKey(HaveSuffix("delete services default/fish")))))
	g.Expect(r.Fields).To(ContainElements(report.Field{Name: "Stall spec.extras.x01", Reach: "changed nothing"}, report.Field{Name: "Stall spec.extras.x05", Reach: "changed something"}))
}

func TestAnAuditRacesRepairsAndSecondCreations(t *testing.T) {
	g, c := borrow(t, pool)
	cfg := auditOf(runsNoPods)
	cfg.MaxPerCheck, cfg.Shard = 40, explore.Shard{Index: 0, Count: 16}
	r := run(t, c, cfg)
	names := slices.Concat(r.Untried, slices.Collect(maps.Keys(r.Tried)))
	g.Expect(r.Findings).To(BeEmpty())
	g.Expect(names).To(ContainElements(ContainSubstring("race on delete configmaps"), ContainSubstring("race on delete and create again")))
}

func TestWhatCannotBeJudgedDoesNotPass(t *testing.T) {
	for want, cfg := range map[string]audit.Config{
		"needs a service outside the cluster":                auditOf(callsOutside),
		"has done nothing for it":                            auditOf(doesNothing),
		"(?s)does not start.*POD_NAMESPACE must be set":      binaryOf(cannotStart),
		"(?s)its reconciles seem to fail.*the renderer has ": binaryOf(failsAlways),
	} {
		t.Run(want, func(t *testing.T) {
			g, c := borrow(t, pool)
			r, err := audit.Run(t.Context(), c, cfg)
			g.Expect(err).To(MatchError(MatchRegexp(want)))
			g.Expect(r).To(And(HaveField("Verdict", "could not judge"), HaveField("Findings", BeEmpty())))
		})
	}
}

func TestAnAuditThatIsEndedKeepsItsFindingsAndDoesNotPass(t *testing.T) {
	g, c := borrow(t, pool)
	// The audit is ended when it first creates the stall with a name of 63 characters.
	until := func(cause error, traits ...trait) (*explore.Report, error) {
		ctx, end := context.WithCancelCause(report.WithPages(t.Context(), t.TempDir()))
		defer end(nil)
		cfg := auditOf(append(traits, runsNoPods)...)
		cfg.Always = func(ctx context.Context, r client.Reader) error {
			var stalls StallList
			if r.List(ctx, &stalls) == nil && len(stalls.Items) > 0 && len(stalls.Items[0].Name) == 63 {
				end(cause)
			}
			return nil
		}
		return audit.Run(ctx, c, cfg)
	}
	r, err := until(context.DeadlineExceeded)
	g.Expect(err).To(MatchError(ContainSubstring("the time was over")))
	g.Expect(r).To(And(HaveField("Verdict", "could not judge"), HaveField("Trials", BeNumerically(">", 0))))
	r, err = until(context.Canceled, assumesExpose)
	g.Expect(err).To(MatchError(context.Canceled))
	g.Expect(r.Findings).To(ConsistOf(says("nil pointer")))
}

// Once the operator has shown its bug twice, each further run waits until it is ended.
func TestTheTimeoutAlsoEndsTheReplaysOfAFinding(t *testing.T) {
	g, c := borrow(t, pool)
	cfg := replaying("delete configmaps default/fish", auditOf(ignoresChildren, runsNoPods))
	var wasMade atomic.Bool
	var losses atomic.Int32
	cfg.Always = func(ctx context.Context, r client.Reader) error {
		if exists := r.Get(ctx, fish, &corev1.ConfigMap{}) == nil; wasMade.Swap(exists) && !exists {
			losses.Add(1)
		}
		return nil
	}
	cfg.Timeout, cfg.BeforeRun = 10*time.Second, func(ctx context.Context) error {
		if wasMade.Store(false); losses.Load() > 1 {
			<-ctx.Done()
		}
		return ctx.Err()
	}
	r, err := audit.Run(t.Context(), c, cfg)
	g.Expect(err).To(MatchError(ContainSubstring("replays of something that looks wrong did not end")))
	g.Expect(r.Findings).To(BeEmpty())
}

func TestAFindingHidesASecretThatWasThereBefore(t *testing.T) {
	g, c := borrow(t, pool)
	cfg := replaying("change secrets default/login", auditOf(ignoresLogin, runsNoPods))
	cfg.Objects[1].SetNamespace("default")
	framework.Create(t, c, cfg.Objects[1])
	cfg.Objects = cfg.Objects[:1]
	r := run(t, c, cfg)
	g.Expect(r.Findings).To(ConsistOf(says("data.user")))
	timeline, err := os.ReadFile(r.Findings[0].Timeline)
	g.Expect(err).To(Succeed())
	for _, format := range []func() ([]byte, error){r.JSON, r.JUnit, r.Page} {
		data, err := format()
		g.Expect(err).To(Succeed())
		g.Expect(string(data) + string(timeline)).NotTo(ContainSubstring(loginUser))
	}
}

// The binary looks idle while it sleeps, so its first run seems to ignore the change.
func TestASlowBinaryIsNotBlamed(t *testing.T) {
	g, c := borrow(t, pool)
	g.Expect(run(t, c, replaying("raise spec.size", binaryOf(changesSlowly)))).To(And(HaveField("Findings", BeEmpty()), HaveField("Unconfirmed", BeEmpty())))
}

func TestBadSamplesAreErrorsThatNameTheFile(t *testing.T) {
	g, c := borrow(t, pool)
	const head = "apiVersion: market.example.com/v1\nmetadata: {name: fish}\n"
	for text, want := range map[string]string{
		"": "has no Kubernetes object",
		head + "kind: Stall\nspec: {size: 0, login: a}":            "spec.size",
		head + "kind: Stall\nspec: {size: 1, login: a, colour: 1}": `unknown field "spec.colour"`,
		head + "kind: Stand": "does not serve that kind",
	} {
		file := filepath.Join(t.TempDir(), "sample.yaml")
		g.Expect(os.WriteFile(file, []byte(text), 0o600)).To(Succeed())
		_, err := audit.Run(t.Context(), c, audit.Config{Operator: keeperWith(), Samples: []string{file}})
		g.Expect(err).To(MatchError(And(ContainSubstring(file), ContainSubstring(want))))
	}
}

func TestASampleThatNobodyVouchesForIsPassedOverIfItOnlyFailsAndGetsWhatItLacks(t *testing.T) {
	g, c := borrow(t, pool)
	const stall = "apiVersion: market.example.com/v1\nkind: Stall\nmetadata: {name: %s}\nspec: {size: %d, login: login}\n"
	dir := t.TempDir()
	for name, text := range map[string]string{
		"kustomization.yaml": "resources: [fish.yaml, login.yaml]",
		"login.yaml":         "{apiVersion: v1, kind: Secret, metadata: {name: login}}",
		"fish.yaml":          fmt.Sprintf(stall, "fish", 2),
		"crab.yaml":          strings.Replace(fmt.Sprintf(stall, "crab", 3), "login: login", "login: shell", 1),
		"a-whale.yaml":       fmt.Sprintf(stall, "a-whale", 9),
	} {
		g.Expect(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)).To(Succeed())
	}
	r := run(t, c, audit.Config{Operator: keeperWith(refusesLarge, runsNoPods), Samples: []string{dir}, MaxTrials: 18})
	g.Expect(r).To(And(HaveField("Findings", BeEmpty()), HaveField("Coverage", ContainElement(MatchRegexp("whale.* was passed over.*no room")))))
	g.Expect(r.Tried).To(HaveKey("Stall crab: create"), "the Secret that it names is made up")
}

func TestAFoundSampleDoesWithoutACompanionThatTheServerRefuses(t *testing.T) {
	g, c := borrow(t, pool)
	samples := found(t, map[string]string{"fish": "size: 2, settings: {menu: menu}"})
	const menu = "{apiVersion: v1, kind: ConfigMap, metadata: {name: menu}, data: {'no key': x}}"
	g.Expect(os.WriteFile(filepath.Join(samples[0], "menu.yaml"), []byte(menu), 0o600)).To(Succeed())
	r := run(t, c, audit.Config{Operator: keeperWith(runsNoPods), Samples: samples, MaxTrials: 1})
	g.Expect(r.Tried).To(HaveKey("Stall fish: create"))
}

func TestAFoundSampleIsNotPassedOverForAnotherKindThatDoesNotHelp(t *testing.T) {
	g, c := borrow(t, pool)
	crd := stallCRD()
	crd.Name, crd.Spec.Names = "carts.market.example.com", apiextensionsv1.CustomResourceDefinitionNames{Kind: "Cart", Plural: "carts"}
	install(t, c, crd)
	samples := found(t, map[string]string{"fish": "size: 2"})
	const cart = "{apiVersion: market.example.com/v1, kind: Cart, metadata: {name: cart}, spec: {login: login, size: 2}}"
	g.Expect(os.WriteFile(filepath.Join(samples[0], "z.yaml"), []byte(cart), 0o600)).To(Succeed())
	r, _ := audit.Run(t.Context(), c, audit.Config{Operator: keeperWith(onlyWaits, neverReady, tripsOverCarts), Samples: samples, MaxTrials: 1})
	g.Expect(r.Tried).To(HaveKey("Stall fish: create"))
}

func TestABinaryBesideTheOperatorGetsNoTimeToEndBetweenRuns(t *testing.T) {
	g, c := borrow(t, pool)
	asked := filepath.Join(t.TempDir(), "asked-to-end")
	framework.ExecOperator(t, c, operator.Command{
		Path: "sh", Args: []string{"-c", `trap ': >"$0"; exit' TERM; sleep 600 & wait`, asked}, NoProbe: true, StableFor: time.Millisecond, QuietFor: time.Millisecond,
	})
	lab, err := play.Open(t.Context(), c, play.Config{Operator: play.Operator{Config: keeperWith()}})
	g.Expect(err).To(Succeed())
	g.Expect(lab.Play(t.Context(), plan.Plan{}, played.Care{})).To(HaveField("Failures", BeEmpty()))
	g.Expect(lab.Close(t.Context())).To(Succeed())
	g.Expect(asked).NotTo(BeAnExistingFile())
}

func TestAFoundSampleGoesWhereTheOperatorWatches(t *testing.T) {
	g, c := borrow(t, pool)
	cfg := audit.Config{Operator: keeperWith(runsNoPods), Samples: found(t, map[string]string{"fish": "size: 2"})}
	cfg.Operator.Options = func(o *ctrl.Options) { o.Cache.DefaultNamespaces = map[string]cache.Config{"harbour": {}} }
	g.Expect(run(t, c, replaying("delete configmaps harbour/fish", cfg)).Trials).To(Equal(1))
}

func TestAFoundSampleGetsTheNamespaceThatTheOperatorMisses(t *testing.T) {
	g, c := borrow(t, pool)
	cfg := audit.Config{Operator: keeperWith(reportsToOffice, runsNoPods), Samples: found(t, map[string]string{"fish": "size: 2"})}
	g.Expect(run(t, c, replaying("create", cfg))).To(And(HaveField("Trials", 1), HaveField("Findings", BeEmpty())))
}

func TestAFoundSampleGetsTheWorkloadThatItNames(t *testing.T) {
	g, c := borrow(t, pool)
	samples := found(t, map[string]string{"fish": "size: 2, settings: {beside: baker}"})
	g.Expect(run(t, c, audit.Config{Operator: keeperWith(runsNoPods, needsNeighbour), Samples: samples, MaxTrials: 1}).Tried).To(HaveKey("Stall fish: create"))
}

func TestOneFoundSampleShowsThatAKindIsNotWatched(t *testing.T) {
	g, c := borrow(t, pool)
	deaf := operator.Config{Setup: func(_ context.Context, mgr ctrl.Manager) error {
		return ctrl.NewControllerManagedBy(mgr).For(&corev1.Pod{}).Complete(reconcile.Func(func(context.Context, ctrl.Request) (r ctrl.Result, _ error) { return r, nil }))
	}}
	r, err := audit.Run(t.Context(), c, audit.Config{Operator: deaf, Samples: found(t, map[string]string{"crab": "size: 2", "fish": "size: 3"})})
	g.Expect(err).To(HaveOccurred())
	g.Expect(r.Unjudged).To(ConsistOf(MatchRegexp("crab was passed over: the operator does not watch stalls")))
}

// found returns a directory with stalls that nobody has vouched for, by their names and the ends of their specs.
func found(t *testing.T, specs map[string]string) []string {
	dir := t.TempDir()
	files := map[string]string{"kustomization": "resources: [login.yaml]", "login": "{apiVersion: v1, kind: Secret, metadata: {name: login}}"}
	for name, spec := range specs {
		files[name] = fmt.Sprintf("{apiVersion: market.example.com/v1, kind: Stall, metadata: {name: %s}, spec: {login: login, %s}}", name, spec)
	}
	for name, text := range files {
		NewWithT(t).Expect(os.WriteFile(filepath.Join(dir, name+".yaml"), []byte(text), 0o600)).To(Succeed())
	}
	return []string{dir}
}

func TestAFoundSampleThatKeepsFailingIsNeitherBlamedNorPassed(t *testing.T) {
	g, c := borrow(t, pool)
	cfg := audit.Config{Operator: keeperWith(failsAlways, parsesOldValue, runsNoPods), Samples: found(t, map[string]string{"fish": "size: 2"})}
	for _, name := range []string{"create", "edit configmaps default/fish"} { // the edit brings a second error
		r, err := audit.Run(t.Context(), c, replaying(name, cfg))
		g.Expect(err).To(MatchError(MatchRegexp("name one in samples.*unknown key")))
		g.Expect(r).To(And(HaveField("Findings", BeEmpty()), HaveField("Notes", ConsistOf(says("unknown key")))))
	}
}

func TestAFoundSampleThatFailsOnlyLaterIsNotBlamed(t *testing.T) {
	_, c := borrow(t, pool)
	cfg := audit.Config{Operator: keeperWith(failsInTheEnd, runsNoPods), Samples: found(t, map[string]string{"fish": "size: 2"})}
	NewWithT(t).Expect(run(t, c, replaying("rest", cfg))).To(And(HaveField("Findings", BeEmpty()), HaveField("Notes", ConsistOf(says("no paper")))))
}

func TestAFoundSampleThatWaitsOrFailsIsAuditedWithoutThePartThatMakesItSo(t *testing.T) {
	g, c := borrow(t, pool)
	samples := found(t, map[string]string{"fish": "size: 2, expose: {}, settings: {a: b}"})
	for habit, reason := range map[trait]string{waitsForMarket: "it waits", failsForSettings: "no market has those"} {
		r := run(t, c, replaying("delete configmaps default/fish", audit.Config{Operator: keeperWith(habit, ignoresChildren, runsNoPods), Samples: samples}))
		g.Expect(r).To(And(HaveField("Findings", ConsistOf(says("watch configmaps"))), HaveField("Coverage", ContainElement(MatchRegexp("without spec.settings.*"+reason)))))
	}
}

func TestAFoundSampleWithAPlaceholderIsNotBlamedOnTheOperator(t *testing.T) {
	g, c := borrow(t, pool)
	samples := found(t, map[string]string{"fish": `size: 2, expose: {enabled: true, labels: {team: "<your team>"}}`})
	r, err := audit.Run(t.Context(), c, audit.Config{Operator: keeperWith(runsNoPods), Samples: samples, MaxTrials: 1})
	g.Expect(err).To(MatchError(MatchRegexp("passed over.*<your team>")))
	g.Expect(r.Findings).To(BeEmpty())
}

func TestAFoundSampleOfATestIsPassedOverIfItsChildIsRefused(t *testing.T) {
	g, c := borrow(t, pool)
	samples := found(t, map[string]string{"fish": `size: 2, expose: {enabled: true, labels: {team: "no label"}}`})
	tests := filepath.Join(t.TempDir(), "e2e")
	g.Expect(os.Rename(samples[0], tests)).To(Succeed())
	r, err := audit.Run(t.Context(), c, audit.Config{Operator: keeperWith(runsNoPods), Samples: []string{tests}, MaxTrials: 1})
	g.Expect(err).To(MatchError(MatchRegexp("passed over.*no label")))
	g.Expect(r.Findings).To(BeEmpty())
}

func TestAnAuditDoesNotPassOnASampleThatOnlyWaitsIfTheOthersWerePassedOver(t *testing.T) {
	g, c := borrow(t, pool)
	samples := found(t, map[string]string{"fish": "size: 2", "whale": "size: 9, expose: {}"})
	_, err := audit.Run(t.Context(), c, audit.Config{Operator: keeperWith(refusesLarge, onlyWaits), Samples: samples, MaxPerCheck: 1})
	g.Expect(err).To(MatchError(MatchRegexp("whale.* was passed over.*no room")))
}

func TestAnOperatorThatNeedsStorageGetsIt(t *testing.T) {
	g, c := borrow(t, pool)
	for _, habit := range []trait{claimsColdStorage, needsStorageClass} {
		r := run(t, c, replaying("raise spec.size", auditOf(habit, neverUpdates, runsNoPods)))
		g.Expect(r).To(And(HaveField("Findings", ConsistOf(says("data.size"))), HaveField("Notes", BeEmpty())), string(habit))
	}
}

func TestCasesBeginBeforeTheNextSampleIsSurveyed(t *testing.T) {
	g, c := borrow(t, pool)
	cfg, whale := auditOf(runsNoPods), auditOf().Objects[0].(*Stall)
	whale.Name, whale.Spec.Size = "whale", 10 // which the server refuses
	cfg.Objects, cfg.MaxTrials = append(cfg.Objects, whale), 1
	r, err := audit.Run(t.Context(), c, cfg)
	g.Expect(err).To(MatchError(ContainSubstring("whale could not be judged")), "a limit must not hide a sample that was given")
	g.Expect(r.Trials).To(Equal(1))

	whale.Spec.Size, cfg.MaxTrials = 3, 0
	ctx, end := context.WithCancel(t.Context())
	defer end()
	cfg.Always = func(ctx context.Context, r client.Reader) error {
		if r.Get(ctx, client.ObjectKey{Namespace: "default", Name: "whale"}, &Stall{}) == nil {
			end()
		}
		return nil
	}
	r, err = audit.Run(ctx, c, cfg)
	g.Expect(err).To(MatchError(context.Canceled))
	g.Expect(r.Trials).To(BeNumerically(">", 1))
}

// With a size of 9 its pods ask for a node that does not exist, and the scheduler would keep them back.
func TestEveryPodFitsOnTheNodeThatAnAuditAdds(t *testing.T) {
	g, c := borrow(t, pool)
	r := run(t, c, replaying("set spec.size to its maximum", auditOf(asksTooMuch, neverUpdates)))
	g.Expect(r).To(And(HaveField("Findings", ConsistOf(says("data.size"))), HaveField("Notes", BeEmpty())))
}

func TestAPodThatNobodyControlsRunsToItsEnd(t *testing.T) {
	g, c := borrow(t, pool)
	g.Expect(run(t, c, replaying("raise spec.size", auditOf(awaitsInspection, neverUpdates))).Findings).To(ConsistOf(says("data.size")))
}

func TestAManagersResyncWithinTheHourCountsAsAPoll(t *testing.T) {
	g, c := borrow(t, pool)
	cfg := replaying("delete configmaps default/fish", auditOf(ignoresChildren, runsNoPods))
	cfg.Operator.Options = func(o *ctrl.Options) { o.Cache.SyncPeriod = ptr.To(30 * time.Minute) }
	g.Expect(run(t, c, cfg)).To(And(HaveField("Trials", 1), HaveField("Findings", BeEmpty()), HaveField("Unconfirmed", BeEmpty())))
}

func TestServicesGetEndpointsOnceTheOperatorReadsThem(t *testing.T) {
	g, c := borrow(t, pool)
	r := run(t, c, replaying("raise spec.size", auditOf(readsEndpoints, observesOnce)))
	g.Expect(r).To(And(HaveField("Findings", ConsistOf(says("observedGeneration"))), HaveField("Notes", BeEmpty())))
}

func TestAPollForEndpointsDoesNotUseUpAStep(t *testing.T) {
	g, c := borrow(t, pool)
	cfg := replaying("create", auditOf(awaitsEndpoints))
	cfg.Timeout = 2 * time.Minute // as long as that step may take
	g.Expect(run(t, c, cfg)).To(And(HaveField("Findings", BeEmpty()), HaveField("Trials", 1)))
}

func TestADenialThatTheOperatorGetsOverHidesNoOtherFinding(t *testing.T) {
	g, c := borrow(t, pool)
	cfg := auditOf(losesEvents, looksAtNodes, assumesExpose, runsNoPods)
	cfg.MaxTrials = 2
	g.Expect(run(t, c, cfg).Findings).To(ConsistOf(
		says("nil pointer"), And(says("events are lost"), HaveField("AlsoBy", BeEmpty())), And(says(`cannot list resource "nodes"`), HaveField("AlsoBy", BeEmpty())),
	))
}

func TestDenialsThatStopTheSampleHideNoOtherFinding(t *testing.T) {
	g, c := borrow(t, pool)
	cfg := auditOf(needsTwoPermissions, assumesExpose, runsNoPods)
	cfg.MaxTrials = 4
	g.Expect(run(t, c, cfg)).To(And(
		HaveField("Findings", ConsistOf(says("nil pointer"), says(`cannot list resource "nodes"`), says(`cannot list resource "persistentvolumes"`))),
		HaveField("Coverage", ContainElement(HaveSuffix("role lacks: list nodes; list persistentvolumes."))),
	))
}

func TestPodsAreHeldForAnOperatorThatDialsThem(t *testing.T) {
	g, c := borrow(t, nodePool)
	r := run(t, c, replaying("add to spec.settings", auditOf(dialsTills, mergesSettings)))
	g.Expect(r).To(And(HaveField("Findings", ConsistOf(says("data.audita"))), HaveField("Coverage", ContainElement(ContainSubstring("dials them")))))
}

func TestAnAuditIssuesTheCertificatesThatTheOperatorAsksFor(t *testing.T) {
	g, c := borrow(t, pool)
	crd := stallCRD()
	crd.Name, crd.Spec.Group = "certificates.cert-manager.io", "cert-manager.io"
	crd.Spec.Names = apiextensionsv1.CustomResourceDefinitionNames{Plural: "certificates", Kind: "Certificate"}
	crd.Spec.Versions[0].Schema.OpenAPIV3Schema = &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: ptr.To(true)}
	install(t, c, crd)
	r := run(t, c, replaying("raise spec.size", auditOf(needsCertificate, observesOnce, runsNoPods)))
	g.Expect(r).To(And(HaveField("Findings", ConsistOf(says("observedGeneration"))), HaveField("Notes", BeEmpty())))
}

func TestAChangeKeepsWhatHasBeenFilledInIfTheServerInsists(t *testing.T) {
	g, c := borrow(t, pool)
	crd := stallCRD()
	root := crd.Spec.Versions[0].Schema.OpenAPIV3Schema
	spec := root.Properties["spec"]
	spec.Properties["storage"] = apiextensionsv1.JSONSchemaProps{Type: "string"}
	spec.XValidations = apiextensionsv1.ValidationRules{{Rule: "!has(oldSelf.storage) || has(self.storage)"}}
	root.Properties["spec"] = spec
	install(t, c, crd)
	g.Expect(run(t, c, replaying("raise spec.size", auditOf(fillsInSpec, neverUpdates, runsNoPods))).Findings).To(ConsistOf(says("data.size")))
}
