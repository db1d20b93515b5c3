package auditing

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/steadyenv/steadyenv/audit"
	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/explore"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/testkit"
)

func says(text string) OmegaMatcher {
	return WithTransform(func(f explore.Finding) string { return strings.Join(f.Differences, "\n") }, MatchRegexp(text))
}

func run(t *testing.T, c *cluster.Cluster, cfg audit.Config) *explore.Report {
	t.Helper()
	report, err := audit.Run(t.Context(), c, cfg)
	NewWithT(t).Expect(err).To(Succeed())
	for _, f := range append(report.Findings, report.Notes...) {
		t.Log(f.Plan, f.Differences, f.AlsoBy)
	}
	t.Log(report)
	return report
}

// Only the case that shows a bug is run. The bugs whose check another test covers wait for the soak.
func TestEachKindOfBugIsFound(t *testing.T) {
	t.Parallel()
	for bug, want := range map[trait]struct{ by, text string }{
		rewritesForEver:   {"create", "write loop"},
		assumesExpose:     {"leave out spec.expose", "nil pointer"},
		lengthensNames:    {"use the longest name", "must be no more than 63"},
		usesMapOrder:      {"rest", `containers\[name=till\].env\[order\]`},
		reissuesPassword:  {"rest", "Secret.*data.password"},
		stampsCondition:   {"rest", "lastTransitionTime"},
		mergesSettings:    {"add to spec.settings", "data.audita"},
		keepsService:      {"turn off spec.expose.enabled", "services default/fish"},
		keepsLicence:      {"turn off spec.expose.enabled", "secrets default/fish-token is extra"},
		neverUpdates:      {"raise spec.size", "data.size"},
		ignoresChildren:   {"delete configmaps default/fish", "does it watch configmaps"},
		ignoresLogin:      {"change secrets default/login", "does it watch secrets"},
		parsesOldValue:    {"edit configmaps default/fish", "never repaired.*Atoi"},
		needsLoginToLeave: {"delete after what it needs", "the finalizer market.example.com/role stays"},
		leaksRole:         {"delete", "clusterroles.* is left"},
		remembersNames:    {"delete and create again", "configmaps default/fish"},
		sharesRole:        {"add a copy in another namespace", "harms the first"},
		staysFailed:       {"set spec.size to its maximum", `stays "Failed"`},
		staysShut:         {"turn off spec.expose.enabled", "services default/fish is missing"},
		observesOnce:      {"raise spec.size", "observedGeneration"},
		takesOneForAll:    {"race: crash after create clusterroles.rbac.authorization.k8s.io default:fish", "missing"},
	} {
		if !testkit.Soaking() && slices.Contains([]trait{reissuesPassword, keepsService, keepsLicence, neverUpdates, leaksRole}, bug) {
			continue
		}
		t.Run(string(bug), func(t *testing.T) {
			g, c := borrow(t)
			cfg := auditOf(bug)
			cfg.Replay = "Stall fish: " + want.by
			g.Expect(run(t, c, cfg).Findings).To(ConsistOf(says(want.text)))
		})
	}
}

// Outside the soak, only the likeliest cases of each check are run, once.
func TestACorrectOperatorHasNoFinding(t *testing.T) {
	t.Parallel()
	for i := range testkit.Volume(1, 20) {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			g, c := borrow(t)
			cfg := auditOf(beatsAndPolls, recordsChanges, refusesToShrink, keepsToken)
			var runs atomic.Int64
			cfg.BeforeRun = func(context.Context) error {
				runs.Add(1)
				return nil
			}
			cfg.MaxPerCheck = 24
			if !testkit.Soaking() {
				cfg.MaxTrials = 14
			}
			report := run(t, c, cfg)
			g.Expect(report.Findings).To(BeEmpty())
			g.Expect(report.Coverage).To(ContainElements(ContainSubstring(" of 5 fields"), ContainSubstring("has no nodes")))
			g.Expect(runs.Load()).To(BeNumerically(">", report.Trials))
		})
	}
}

// Each of these would be a finding but for one rule, and leaves a note or a line of coverage at most.
func TestWhatIsNotTheOperatorsFault(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]struct {
		traits         []trait
		by             string
		note, coverage string
	}{
		"a stated refusal":             {traits: []trait{refusesToShrink}, by: "raise spec.size", note: "a stall only grows"},
		"a generated Secret":           {traits: []trait{keepsToken}, by: "turn off spec.expose.enabled", note: "generated Secrets stay"},
		"a race that is another route": {traits: []trait{leavesPod, neverUpdates}, by: "race: miss steps 2-3", note: "running pods"},
		"no nodes":                     {traits: []trait{waitsForPods}, by: "raise spec.size", coverage: "waits for its pods"},
		"no application":               {traits: []trait{waitsForTill}, by: "raise spec.size", note: "while the sample is not ready"},
		"records and a rollout":        {traits: []trait{recordsChanges, steersRollouts}, by: "raise spec.size", coverage: "Rollouts that the operator steers"},
		"no defaulting":                {traits: []trait{assumesExpose, hasDefaulter}, by: "leave out spec.expose", coverage: "webhooks for stalls"},
		"no validation":                {traits: []trait{neverUpdates, hasValidator}, by: "raise spec.size", note: "might refuse them"},
	} {
		t.Run(name, func(t *testing.T) {
			g, c := borrow(t)
			cfg := auditOf(want.traits...)
			cfg.Replay = "Stall fish: " + want.by
			report := run(t, c, cfg)
			g.Expect(report.Findings).To(BeEmpty())
			if want.coverage != "" {
				g.Expect(report.Coverage).To(ContainElement(ContainSubstring(want.coverage)))
				return
			}
			g.Expect(report.NotTriggered).To(BeZero())
			if want.note != "" {
				g.Expect(report.Notes).To(ContainElement(says(want.note)))
			}
		})
	}
}

func TestOneCauseIsOneFinding(t *testing.T) {
	g, c := borrow(t)
	// Neither a missing validator nor a readiness that takes nodes excuses this bug.
	cfg := auditOf(keepsService, hasValidator, tellsReadiness)
	cfg.MaxPerCheck, cfg.MaxTrials = 2, 11
	report := run(t, c, cfg)
	g.Expect(report.Findings).To(ConsistOf(HaveField("AlsoBy", Not(BeEmpty()))))
	g.Expect(report.Untried).To(ContainElement("Stall fish: set spec.size to its maximum"))

	report = run(t, c, auditOf(panicsAlways))
	g.Expect(report.Findings).To(ConsistOf(says("no stall will do")))
	g.Expect(report.Trials).To(Equal(1))
}

func TestALoopOnARestlessChildIsNoSecondFinding(t *testing.T) {
	g, c := borrow(t)
	cfg := auditOf(usesMapOrder)
	cfg.Replay = "Stall fish: add to spec.settings"
	report := run(t, c, cfg)
	g.Expect(report.Findings).To(BeEmpty())
	g.Expect(report.NotTriggered).To(Equal(1))
}

func TestAMissingOutsideServiceIsAnError(t *testing.T) {
	g, c := borrow(t)
	_, err := audit.Run(t.Context(), c, auditOf(callsOutside))
	g.Expect(err).To(MatchError(ContainSubstring("needs a service outside the cluster")))
}

func TestAChangeThatNeverBecomesReadyCanBeTakenBack(t *testing.T) {
	t.Parallel()
	g, withNodes := NewWithT(t), config()
	withNodes.Nodes = 1
	c := framework.Start(t, withNodes)
	for habit, want := range map[trait]OmegaMatcher{waitsForPods: ConsistOf(says("audita")), recordsChanges: BeEmpty()} {
		cfg := auditOf(habit)
		cfg.Replay = "Stall fish: hold new pods, add to spec.settings, and change it back"
		g.Expect(run(t, c, cfg).Findings).To(want)
	}
}

func specOf(v *apiextensionsv1.CustomResourceDefinitionVersion) map[string]apiextensionsv1.JSONSchemaProps {
	return v.Schema.OpenAPIV3Schema.Properties["spec"].Properties
}

func TestAVersionThatLosesAField(t *testing.T) {
	g, c := borrow(t)
	crd := stallCRD()
	old := crd.Spec.Versions[0].DeepCopy()
	old.Name, old.Storage = "v1beta1", false
	delete(specOf(old), "settings")
	crd.Spec.Versions = append(crd.Spec.Versions, *old)
	g.Expect(c.InstallCRDs(t.Context(), crdinstall.Objects(crd))).To(Succeed())
	cfg := auditOf()
	cfg.Replay = "Stall fish: use each version"
	g.Expect(run(t, c, cfg).Findings).To(ConsistOf(says("as v1beta1 .* spec.settings")))
}

func TestUpgrade(t *testing.T) {
	g, c := borrow(t)
	cfg := auditOf()
	cfg.Replay, cfg.Previous = "Stall fish: upgrade", &audit.Release{Operator: keeperWith(recordsChanges)}
	g.Expect(run(t, c, cfg).Findings).To(BeEmpty())

	// The new CRD requires a field that the old one lacked.
	old, current := stallCRD(), stallCRD()
	delete(specOf(&old.Spec.Versions[0]), "expose")
	spec := current.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"]
	spec.Required = append(spec.Required, "expose")
	current.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"] = spec
	g.Expect(c.InstallCRDs(t.Context(), crdinstall.Objects(current))).To(Succeed())
	cfg.Previous = &audit.Release{Operator: keeperWith(labelsPodsByRelease), CRDs: []crdinstall.Source{crdinstall.Objects(old)}}
	g.Expect(run(t, c, cfg).Findings).To(And(ContainElement(says("spec.template.metadata.labels.release")), ContainElement(says("no longer be updated.*spec.expose"))))
}

func TestBadSamplesAreErrorsThatNameTheFile(t *testing.T) {
	g, c := borrow(t)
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
