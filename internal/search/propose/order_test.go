package propose

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

func surveyOf(writes ...string) *survey {
	s := &survey{}
	for _, text := range writes {
		words := strings.Fields(text)
		resource, subresource, _ := strings.Cut(words[1], "/")
		r := &history.Request{Verb: words[0], Object: history.Object{Resource: resource, Name: words[2]}, Subresource: subresource}
		s.writes = append(s.writes, write{r, s.placeOf(r, 1, nil), 1})
	}
	return s
}

func TestTheLikeliestWritesComeFirst(t *testing.T) {
	writes := []string{"update apps/status a", "create services s", "delete pods old", "create sets db", "update sets db", "create pods p-*"}
	var plans []string
	for _, at := range likeliestFirst(plan.Crash, []*survey{surveyOf(append([]string{"delete pods rare"}, writes...)...), surveyOf(writes...)}, 0) {
		plans = append(plans, strings.TrimPrefix(at.String(), "crash after "))
	}
	NewWithT(t).Expect(plans).To(HaveExactElements(
		"create pods p-*", "create sets db", "update sets db", "delete pods old", "create services s", "update apps/status a", "delete pods rare"))
}

func TestKindsTakeTurns(t *testing.T) {
	var cases []plan.Case
	for _, name := range []string{"a1", "a2", "a3", "b1", "c1", "c2"} {
		cases = append(cases, plan.Case{Name: name, Kind: name[:1]})
	}
	var names []string
	for _, c := range InTurns(cases) {
		names = append(names, c.Name)
	}
	NewWithT(t).Expect(names).To(HaveExactElements("a1", "b1", "c1", "a2", "c2", "a3"))
}
