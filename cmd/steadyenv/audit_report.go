package main

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"html/template"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-logr/logr"

	"github.com/steadyenv/steadyenv/explore"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/logs"
)

// told gives a finding with the flags that go on from it, in place of the fields of a Go test.
func told(f explore.Finding) string {
	name := f.Plan
	f.Plan, f.Pin, f.Accept, f.Ignore = "", "", nil, nil
	if name == "" {
		return f.String()
	}
	return fmt.Sprintf("%s\nTo run only this, add --replay %s", f, kube.ShellQuote(name))
}

// auditProgress shows each finding as soon as it is confirmed, and leaves the advice to the report.
func auditProgress(out io.Writer) logr.Logger {
	return logs.Lines(0, func(line string) {
		line, _, _ = strings.Cut(line, "\nIts timeline: ")
		fmt.Fprintln(out, "steadyenv:", line)
	})
}

func printReport(out io.Writer, report *explore.Report) {
	for _, finding := range report.Findings {
		fmt.Fprintf(out, "FINDING: %s\n\n", told(finding))
	}
	for _, note := range report.Notes {
		fmt.Fprintf(out, "NOTE: %s: %s\n\n", note.Plan, strings.Join(note.Differences, "\n    "))
	}
	fmt.Fprintln(out, report)
}

type junitSuite struct {
	XMLName  xml.Name    `xml:"testsuite"`
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Skipped  int         `xml:"skipped,attr"`
	Cases    []junitCase `xml:"testcase"`
	Output   string      `xml:"system-out"`
}

type junitCase struct {
	Name    string        `xml:"name,attr"`
	Class   string        `xml:"classname,attr"`
	Seconds float64       `xml:"time,attr"`
	Failure *junitProblem `xml:"failure"`
	Skipped *junitProblem `xml:"skipped"`
}

type junitProblem struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

// writeJUnit has one test for each case. A finding fails only the case that it is told by.
func writeJUnit(path string, report *explore.Report) error {
	if path == "" {
		return nil
	}
	suite := junitSuite{Name: "steadyenv audit", Failures: len(report.Findings), Skipped: len(report.Untried), Output: report.String()}
	for _, finding := range report.Findings {
		suite.Cases = append(suite.Cases, junitCase{Name: finding.Plan, Class: "audit", Failure: &junitProblem{finding.Story, told(finding)}})
	}
	for _, name := range slices.Sorted(maps.Keys(report.Tried)) {
		if !slices.ContainsFunc(report.Findings, func(f explore.Finding) bool { return f.Plan == name }) {
			suite.Cases = append(suite.Cases, junitCase{Name: name, Class: "audit", Seconds: report.Tried[name].Seconds()})
		}
	}
	for _, name := range report.Untried {
		suite.Cases = append(suite.Cases, junitCase{Name: name, Class: "audit", Skipped: &junitProblem{Message: "a limit has left it out"}})
	}
	suite.Tests = len(suite.Cases)
	data, err := xml.MarshalIndent(suite, "", "  ")
	if err != nil {
		return err
	}
	return writeFile(path, append([]byte(xml.Header), data...))
}

func writeFile(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}

var indexPage = template.Must(template.New("").Funcs(template.FuncMap{"told": told}).Parse(`<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>steadyenv audit</title>
<style>
:root { color-scheme: light dark; }
body { font-family: system-ui, sans-serif; max-width: 70rem; margin: 2rem auto; padding: 0 1rem; }
pre { white-space: pre-wrap; overflow-wrap: anywhere; }
</style>
<h1>steadyenv audit</h1>
{{range .Sections}}<h2>{{.Title}}: {{len .Entries}}</h2>
{{range .Entries}}<h3>{{.Plan}} ({{.Grade}})</h3>
<pre>{{told .Finding}}</pre>
{{with .Link}}<p><a href="{{.}}">Timeline</a></p>
{{end}}{{end}}{{end}}<h2>What was covered</h2>
<pre>{{.Report}}</pre>
</html>
`))

// writeHTML copies the timelines beside the page, so that the directory can be kept as one artifact.
func writeHTML(dir string, report *explore.Report) error {
	if dir == "" {
		return nil
	}
	type entry struct {
		explore.Finding
		Link string
	}
	type section struct {
		Title   string
		Entries []entry
	}
	sections := []section{{Title: "Findings"}, {Title: "Notes"}, {Title: "Accepted"}}
	for i, findings := range [][]explore.Finding{report.Findings, report.Notes, report.Accepted} {
		for n, finding := range findings {
			e := entry{Finding: finding}
			if finding.Timeline != "" {
				e.Link = fmt.Sprintf("%s-%d.html", strings.ToLower(sections[i].Title), n+1)
				page, err := os.ReadFile(finding.Timeline)
				if err == nil {
					err = writeFile(filepath.Join(dir, e.Link), page)
				}
				if err != nil {
					return err
				}
			}
			sections[i].Entries = append(sections[i].Entries, e)
		}
	}
	var page bytes.Buffer
	if err := indexPage.Execute(&page, map[string]any{"Sections": sections, "Report": report}); err != nil {
		return err
	}
	return writeFile(filepath.Join(dir, "index.html"), page.Bytes())
}
