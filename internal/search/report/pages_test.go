package report_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/steadyenv/steadyenv/internal/report/story"
	"github.com/steadyenv/steadyenv/internal/report/timeline"
	"github.com/steadyenv/steadyenv/internal/search/report"
	"github.com/steadyenv/steadyenv/internal/search/rules"
	"github.com/steadyenv/steadyenv/internal/testkit/script"
)

const hostile = `</pre><img src=x onerror="document.title='taken'">`

// TestSavePages writes the reports that integration/browser opens, below the directory that SAVE_PAGES names.
func TestSavePages(t *testing.T) {
	dir := os.Getenv("SAVE_PAGES")
	if dir == "" {
		t.Skip("it only writes files for integration/browser")
	}
	err := errors.Join(
		save(filepath.Join(dir, "findings"), withFindings(50)),
		save(filepath.Join(dir, "unjudged"), report.Failed(errors.New("the operator did not start: "+hostile))),
	)
	if err != nil {
		t.Fatal(err)
	}
}

func withFindings(n int) *report.Report {
	long := strings.Repeat("unbroken", 40)
	r := &report.Report{
		Trials: 80, Shard: "1/200", Began: time.Date(2026, 3, 4, 5, 6, 0, 0, time.UTC), Command: "steadyenv audit --name=" + long,
		Coverage: []string{hostile}, Tried: map[string]time.Duration{long: time.Second}, Excused: map[string]int{"made-up": 1},
		Notes: []report.Finding{{Headline: "A note", Excuse: "made-up", Differences: []string{hostile}}},
	}
	for i := range 400 {
		r.Fields = append(r.Fields, report.Field{Name: fmt.Sprint("Widget spec.field", i), Reach: "not tried"})
	}
	for i := range n {
		rule := rules.All[i%len(rules.All)]
		r.Findings = append(r.Findings, report.Finding{
			Headline: fmt.Sprintf("Pod p%d is not made again", i), Rule: rule.Name, Grade: string(rule.Grade), Expected: rule.Expected, Remedy: rule.Remedy,
			Story: hostile, Differences: []string{long}, Details: []report.Detail{{Object: "pods ns/p", Field: "spec.size", Want: "1", Got: hostile}},
			Command: r.Command, Kubectl: hostile, Writes: []string{long}, Accept: []string{rule.Name}, Timeline: report.TimelineFile(i + 1),
		})
	}
	_ = r.Conclude() // a report with findings has a verdict
	return r
}

func save(dir string, r *report.Report) error {
	html, err := r.Page()
	err = errors.Join(err, os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, report.PageFile), html, 0o600))
	for i, f := range r.Findings {
		s := script.New()
		write := s.Write(script.Test, "create", fmt.Sprint("Pod ns/p", i), "")
		s.Busy(10)
		page, failed := timeline.Save(dir, story.New(s.Records()), timeline.Page{Title: f.Headline, Back: report.LinkTo(i + 1), Focus: write.Seq})
		err = errors.Join(err, failed, os.Rename(page, filepath.Join(dir, f.Timeline)))
	}
	return err
}
