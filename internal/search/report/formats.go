package report

import (
	"bytes"
	"cmp"
	_ "embed"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"html/template"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/search/plan"
)

// JSON returns the report in the form that the manual documents. A list without items is empty, and never null.
func (r *Report) JSON() ([]byte, error) {
	whole := *r
	for _, list := range []*[]Finding{&whole.Findings, &whole.Notes, &whole.Accepted} {
		*list = append([]Finding{}, *list...)
	}
	return json.MarshalIndent(whole, "", "  ")
}

type junitSuite struct {
	XMLName  xml.Name    `xml:"testsuite"`
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Errors   int         `xml:"errors,attr"`
	Skipped  int         `xml:"skipped,attr"`
	Cases    []junitCase `xml:"testcase"`
	Output   string      `xml:"system-out"`
}

type junitCase struct {
	Name    string        `xml:"name,attr"`
	Class   string        `xml:"classname,attr"`
	Seconds float64       `xml:"time,attr"`
	Failure *junitProblem `xml:"failure"`
	Error   *junitProblem `xml:"error"`
	Skipped *junitProblem `xml:"skipped"`
}

type junitProblem struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

// JUnit has one test for each case, which fails with all the findings that the case shows. What could not be judged is one more test, with an error.
func (r *Report) JUnit() ([]byte, error) {
	failures := map[string]*junitProblem{}
	for _, f := range r.Findings {
		for _, name := range append([]string{cmp.Or(f.Plan, plan.Undisturbed)}, f.AlsoBy...) {
			failures[name] = cmp.Or(failures[name], &junitProblem{Message: f.Headline})
			failures[name].Text += f.String() + "\n\n"
		}
	}
	suite := junitSuite{Name: strings.TrimSpace("steadyenv audit " + r.Shard), Failures: len(failures), Skipped: len(r.Untried), Output: r.String()}
	if reasons := slices.Concat(r.Unjudged, r.Unmatched); len(reasons) > 0 {
		suite.Errors, suite.Cases = 1, []junitCase{{Name: suite.Name, Class: "audit", Error: &junitProblem{CouldNotJudge, strings.Join(reasons, "\n")}}}
	}
	for _, name := range sets.List(sets.KeySet(r.Tried).Union(sets.KeySet(failures))) {
		suite.Cases = append(suite.Cases, junitCase{Name: name, Class: "audit", Seconds: r.Tried[name].Seconds(), Failure: failures[name]})
	}
	for _, name := range r.Untried {
		suite.Cases = append(suite.Cases, junitCase{Name: name, Class: "audit", Skipped: &junitProblem{Message: "a limit has left it out"}})
	}
	suite.Tests = len(suite.Cases)
	data, err := xml.MarshalIndent(suite, "", "  ")
	return append([]byte(xml.Header), data...), err
}

//go:embed page.html
var pageSource string

var page = template.Must(template.New("").Funcs(template.FuncMap{
	"base": filepath.Base, "capitalised": capitalised, "next": func(i int) int { return i + 1 },
	"entry":   func(id string, f Finding) any { return map[string]any{"Anchor": id, "F": f} },
	"isSaved": func(timeline string) bool { return strings.HasSuffix(timeline, ".html") },
}).Parse(pageSource))

// Page returns the report as HTML that needs no network. It links to timelines that lie beside it.
func (r *Report) Page() ([]byte, error) {
	var html bytes.Buffer
	err := page.Execute(&html, r)
	return html.Bytes(), err
}

// Annotations returns the commands by which GitHub Actions marks the line of code of each finding. root is the repository's.
func (r *Report) Annotations(root string) (text string) {
	escape := strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A").Replace
	property := func(text string) string { return strings.NewReplacer(":", "%3A", ",", "%2C").Replace(escape(text)) }
	for _, f := range r.Findings {
		place := ""
		if i := strings.LastIndex(f.Source, ":"); i > 0 {
			if file, err := filepath.Rel(root, f.Source[:i]); err == nil && filepath.IsLocal(file) {
				place = fmt.Sprintf("file=%s,line=%s,", property(filepath.ToSlash(file)), property(f.Source[i+1:]))
			}
		}
		text += fmt.Sprintf("::error %stitle=%s::%s\n", place, property(f.Headline), escape(f.facts(linesShown)+labelled("Repeat", f.Command)))
	}
	return text
}

// Markdown returns a summary for a job's page. All text of the report stands in a block of code.
func (r *Report) Markdown() string {
	return fmt.Sprintf("## steadyenv audit: %s\n\n    %s\n", r.Verdict, strings.ReplaceAll(strings.TrimSpace(r.Terminal()), "\n", "\n    "))
}
