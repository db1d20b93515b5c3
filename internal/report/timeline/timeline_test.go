package timeline

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/report/story"
	"github.com/steadyenv/steadyenv/internal/testkit/script"
)

func TestSave(t *testing.T) {
	const hostile = "</script><!--/*script*/ hunter2"
	g, s, dir := NewWithT(t), script.New(), t.TempDir()
	since := s.Write(script.Test, "create", "Widget ns/earlier", "").Seq
	s.Write(script.Test, "create", "Secret ns/a", "data: {password: aHVudGVyMg==, pin: MTIz}")
	s.Reconcile("Widget ns/a", s.Event(history.Enqueued), history.Result{Error: hostile}, func() {
		s.Say(hostile)
		s.Write(script.Operator, "create", "Pod ns/a", "spec: {env: hunter2}", func(r *history.Request) { r.Warnings = []string{hostile} })
		s.Request(script.Operator, "update", "Pod ns/a", script.Refused(422, "Invalid", hostile))
	})
	s.Mark(nil, history.Step, hostile)
	told := story.New(s.Records())
	g.Expect(Save(dir, told, Page{Title: hostile, Text: []string{hostile}, Since: since})).To(Equal(filepath.Join(dir, PageFile)))

	read := func(name string) string {
		data, err := os.ReadFile(filepath.Join(dir, name))
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(string(data)).To(And(ContainSubstring("(secret 1)"), Not(MatchRegexp("hunter2|aHVudGVyMg|MTIz|earlier"))), name)
		return string(data)
	}
	g.Expect(strings.Count(read(PageFile), "</script>")).To(Equal(2))
	lines := strings.Split(strings.TrimSpace(read(HistoryFile)), "\n")
	g.Expect(lines).To(HaveLen(len(told.After(since))))
	for i, line := range lines {
		var record saved
		g.Expect(json.Unmarshal([]byte(line), &record)).To(Succeed())
		g.Expect(record.Seq).To(Equal(told.After(since)[i].Seq))
	}
}
