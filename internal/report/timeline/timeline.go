// Package timeline saves a history as JSON lines, and as one HTML page that needs no server.
package timeline

import (
	"bytes"
	"cmp"
	_ "embed"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/report/story"
)

// The names of the files that [Save] writes.
const (
	PageFile    = "timeline.html"
	HistoryFile = "history.jsonl"
)

// Page says what the page has beside the records.
type Page struct {
	Title string
	// Back is the address of the page that links to this one, if there is one.
	Back string
	// Failure is what has failed, such as a test's assertion.
	Failure string
	// Text is shown above the lanes, such as the story's lines. Links has the record that each leads to, or 0.
	Text  []string
	Links []history.Seq
	// Focus is the record that it opens at. An address that ends in #row=SEQ opens at that one instead. Without either it opens at the end.
	Focus history.Seq
	// Since leaves out the records up to it.
	Since history.Seq
}

// Save writes both files to dir, which it makes, and returns the page's path.
func Save(dir string, s *story.Story, page Page) (path string, err error) {
	var html, records bytes.Buffer
	if err := errors.Join(writePage(&html, s, page), writeHistory(&records, s, page.Since), os.MkdirAll(dir, 0o700)); err != nil {
		return "", err
	}
	path = filepath.Join(dir, PageFile)
	return path, errors.Join(os.WriteFile(path, html.Bytes(), 0o600), os.WriteFile(filepath.Join(dir, HistoryFile), records.Bytes(), 0o600))
}

var (
	//go:embed page.html
	frame string
	//go:embed page.css
	style string
	//go:embed page.js
	code string
)

func writePage(w io.Writer, s *story.Story, page Page) error {
	lanes, rows := layOut(s, page.Since)
	var text []string
	for _, line := range page.Text {
		text = append(text, s.Hide(line))
	}
	// Package json escapes <, so no text can end the script element that holds the data.
	data, err := json.Marshal(map[string]any{
		"title": s.Hide(page.Title), "back": page.Back, "failure": s.Hide(page.Failure), "text": text, "links": page.Links,
		"focus": page.Focus, "lanes": lanes, "rows": rows, "showsEvents": showsEvents(s),
	})
	if err != nil {
		return err
	}
	_, err = strings.NewReplacer("/*style*/", style, "/*script*/", code, "/*data*/", string(data)).WriteString(w, frame)
	return err
}

// showsEvents reports whether a write without events is known to have reached no handler.
func showsEvents(s *story.Story) bool {
	return !slices.ContainsFunc(s.Records, func(r *history.Record) bool {
		return r.Actor != nil && r.Actor.Role == history.Operator && !s.ShowsEvents(r.Actor)
	})
}

// saved is a record as it goes to a file: with its object decoded, and without a request's body or a Secret's values.
type saved struct {
	history.Record
	Change *savedChange `json:",omitempty"`
}

type savedChange struct {
	history.Object
	Revision history.Revision
	// Writer is the request that has made the change, where one is known.
	Writer history.Seq `json:",omitempty"`
	After  story.Object
}

func writeHistory(w io.Writer, s *story.Story, since history.Seq) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	for _, r := range s.After(since) {
		out := saved{Record: *r}
		switch {
		case r.Request != nil:
			request := *r.Request
			request.Body, request.Message, request.Warnings = nil, s.Hide(request.Message), nil
			for _, warning := range r.Request.Warnings {
				request.Warnings = append(request.Warnings, s.Hide(warning))
			}
			out.Request = &request
		case r.Change != nil:
			out.Change = &savedChange{r.Change.Object, r.Change.Revision, cmp.Or(s.WriterOf(r), &history.Record{}).Seq, s.Stored(r)}
		case r.Result != nil:
			result := *r.Result
			result.Error, out.Result = s.Hide(result.Error), &result
		case r.Line != nil:
			out.Line = &history.Line{Text: s.Hide(r.Line.Text)}
		case r.Mark != nil:
			mark := *r.Mark
			mark.Text, out.Mark = s.Hide(mark.Text), &mark
		}
		if err := encoder.Encode(out); err != nil {
			return err
		}
	}
	return nil
}
