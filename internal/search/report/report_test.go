package report

import (
	"encoding/xml"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/internal/report/story"
	"github.com/steadyenv/steadyenv/internal/report/timeline"
	"github.com/steadyenv/steadyenv/internal/search/rules"
)

func TestEachFormatKeepsTextAsText(t *testing.T) {
	g := NewWithT(t)
	const text = "</pre><script>alert(1)</script> ]]> &\n::error::x\n```"
	f := Finding{Headline: text, Plan: text, Story: text, Differences: []string{text}, Kubectl: text, Source: "/repo/a,b.go:7", AlsoBy: []string{"also"}}
	r := &Report{Findings: []Finding{f, f}, Tried: map[string]time.Duration{text: 0, "also": 0, "fine": 0}, Coverage: []string{text}}
	page, err := r.Page()
	g.Expect(err).To(Succeed())
	g.Expect(string(page)).To(And(ContainSubstring("&lt;script&gt;"), Not(ContainSubstring("<script>"))))

	data, err := r.JUnit()
	var suite junitSuite
	g.Expect(errors.Join(err, xml.Unmarshal(data, &suite))).To(Succeed())
	g.Expect(suite.Cases).To(HaveExactElements(
		HaveField("Failure.Text", ContainSubstring("<script>")), And(HaveField("Name", "also"), HaveField("Failure", Not(BeNil()))), HaveField("Failure", BeNil())))

	g.Expect(strings.Split(strings.TrimSpace(r.Annotations("/repo")), "\n")).To(And(HaveLen(2), HaveEach(HavePrefix("::error file=a%2Cb.go,line=7,title="))))
	g.Expect(strings.Split(strings.TrimSpace(r.Markdown()), "\n")[2:]).To(HaveEach(HavePrefix("    ")))
}

func TestShardsAreMerged(t *testing.T) {
	g := NewWithT(t)
	shard := func(name, plan, reach string, rule *rules.Rule) *Report {
		return &Report{
			Shard: name, Tried: map[string]time.Duration{plan: time.Second}, Fields: []Field{{"Stall spec.size", reach}},
			Findings: []Finding{{Rule: rule.Name, Plan: plan, Accept: []string{rule.Name}}},
		}
	}
	first, second := shard("1/3", "a", "not tried", rules.ChangeIgnored), shard("2/3", "b", "changed nothing", rules.ChangeIgnored)
	g.Expect(Merge(first, second).Unjudged).To(ConsistOf(ContainSubstring("3/3 is missing")))
	g.Expect(Merge(first, second, shard("3/3", "c", "not tried", rules.Panic))).To(And(
		HaveField("Verdict", HasFindings), HaveField("Trials", 3), HaveField("Unjudged", BeEmpty()),
		HaveField("Fields", ConsistOf(HaveField("Reach", "changed nothing"))),
		HaveField("Findings", HaveExactElements(HaveField("Plan", "c"), And(HaveField("Plan", "a"), HaveField("AlsoBy", ConsistOf("b")))))))
}

func TestAMergedTimelineLeadsBackToItsNewNumber(t *testing.T) {
	g := NewWithT(t)
	path, err := timeline.Save(t.TempDir(), story.New(nil), timeline.Page{Back: LinkTo(1)})
	g.Expect(err).To(Succeed())
	saved, err := os.ReadFile(path)
	g.Expect(string(Renumbered(saved, 7)), err).To(And(ContainSubstring("index.html#finding-7"), Not(ContainSubstring("#finding-1"))))
}

func TestALongCoverageIsShortenedInTheTerminal(t *testing.T) {
	r := &Report{Coverage: append(slices.Repeat([]string{strings.Repeat("A sample was passed over. ", 20)}, 30), "The cases have reached 3 of 8 fields.")}
	NewWithT(t).Expect(r.Terminal()).To(ContainSubstring("Coverage:\n    The cases have reached"))
	NewWithT(t).Expect(len(r.Terminal())).To(BeNumerically("<", 3000))
}
