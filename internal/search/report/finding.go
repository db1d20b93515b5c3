package report

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/report/diagnose"
	"github.com/steadyenv/steadyenv/internal/report/story"
	"github.com/steadyenv/steadyenv/internal/report/timeline"
	"github.com/steadyenv/steadyenv/internal/search/compare"
	"github.com/steadyenv/steadyenv/internal/search/confirm"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/rules"
)

// headlineWidth is the most characters of a headline.
const headlineWidth = 100

// Headline names the harm of a sighting, or for a note its excuse.
func Headline(seen *confirm.Sighting) string {
	text := seen.Headline
	if seen.Excuse != nil {
		text = seen.Excuse.Reason
	}
	return capitalised(story.OneLine(seen.Hider.Hide(text), headlineWidth))
}

// Tell makes one finding of sightings that have one cause. The first sighting gives it its headline and its story.
func Tell(group []*confirm.Sighting, alsoBy []string, operator Workload) Finding {
	lead := group[0]
	hide := lead.Hider.Hide
	f := Finding{
		ID: lead.ID, Rule: lead.Rule.Name, Grade: string(lead.Grade()), Headline: Headline(lead), Plan: lead.Case.Name, AlsoBy: alsoBy,
		Story: hide(storyOf(lead)), Expected: lead.Rule.Expected, Remedy: lead.Rule.Remedy, Source: lead.Source, Pin: pin(lead),
		Writes: steps(lead), Missing: missingWrites(lead), Kubectl: kubectl(lead, operator),
	}
	if lead.CaseName() == plan.Undisturbed {
		f.Plan = ""
	}
	if lead.Excuse != nil {
		f.Excuse = lead.Excuse.Name
	} else if lead.IsUnwatchedChild() && len(group) >= rules.ManyUnwatched {
		f.Headline = story.OneLine(fmt.Sprintf("%s, and likewise for %d other kinds of child", f.Headline, len(group)-1), headlineWidth)
	}
	for _, step := range lead.Run.Steps {
		for _, line := range step.Log {
			f.Log = append(f.Log, hide(line))
		}
	}
	for _, seen := range group {
		text, detail := seen.Text, Detail{ID: seen.ID, Case: seen.CaseName()}
		if seen.Excuse != nil {
			text = seen.Excuse.Reason + ": " + text
		}
		if seen.Remark != "" {
			text += " (" + seen.Remark + ")"
		}
		if seen.Hits < seen.Replays {
			text += fmt.Sprintf(" (in %d of %d tries)", seen.Hits+1, seen.Replays+1)
		}
		if seen.Case.Name != lead.Case.Name {
			text += ", in the case " + strconv.Quote(seen.Case.Name)
		}
		if d := seen.Difference; d.Kind == compare.Changed {
			want, got := rules.Shown(rules.Abridged(d, seen.Hider))
			detail.Object, detail.Field, detail.Want, detail.Got = d.ID.String(), hide(d.Field.Path), seen.Hider.Hide(want), seen.Hider.Hide(got)
		}
		if text = seen.Hider.Hide(text); !slices.Contains(f.Differences, text) {
			f.Differences = append(f.Differences, text)
		}
		f.Accept, f.Details = append(f.Accept, seen.ID), append(f.Details, detail)
		if seen.Mask != (compare.Mask{}) {
			f.Ignore = append(f.Ignore, maskLiteral(seen.Mask))
		}
	}
	return f
}

func maskLiteral(m compare.Mask) string {
	var fields []string
	for _, field := range [][2]string{{"Resource", m.Resource}, {"Name", m.Name}, {"Field", m.Field}} {
		if field[1] != "" {
			fields = append(fields, fmt.Sprintf("%s: %q", field[0], field[1]))
		}
	}
	return "{" + strings.Join(fields, ", ") + "}"
}

type pagesKey struct{}

// WithPages has a search save its timelines in a directory, beside the page that [Report.Page] makes.
func WithPages(ctx context.Context, dir string) context.Context {
	return context.WithValue(ctx, pagesKey{}, dir)
}

// PageFile is the name of a report's page, and TimelineFiles matches those of its timelines.
const (
	PageFile      = "index.html"
	TimelineFiles = "findings-*.html"
)

// TimelineFile returns the file name of the nth finding's timeline.
func TimelineFile(n int) string { return strings.Replace(TimelineFiles, "*", strconv.Itoa(n), 1) }

// LinkTo returns the address by which a timeline leads back to the nth finding.
func LinkTo(n int) string { return fmt.Sprint(PageFile, "#finding-", n) }

var linkBack = regexp.MustCompile(`"back":"[^"]*"`)

// Renumbered returns a saved timeline whose link leads back to the nth finding.
func Renumbered(timeline []byte, n int) []byte {
	return linkBack.ReplaceAllLiteral(timeline, fmt.Appendf(nil, `"back":%q`, LinkTo(n)))
}

// SaveTimeline saves the run of the nth finding as a page, and returns its path, or why there is none.
func SaveTimeline(ctx context.Context, n int, f Finding, lead *confirm.Sighting) string {
	focus := focusOf(lead)
	page := timeline.Page{Title: f.Headline, Failure: strings.Join(f.Differences, "\n"), Text: []string{f.Story}, Links: []history.Seq{focus}, Focus: focus}
	pages, _ := ctx.Value(pagesKey{}).(string)
	var dir, saved string
	var err error
	if pages == "" {
		dir, err = diagnose.NewArtifactDir(lead.Case.Name)
	} else {
		page.Back = LinkTo(n)
		dir, err = os.MkdirTemp(pages, "timeline")
		defer os.RemoveAll(dir)
	}
	if err == nil {
		saved, err = timeline.Save(dir, story.New(lead.Run.Records, lead.Hider), page)
	}
	if beside := filepath.Join(pages, TimelineFile(n)); err == nil && pages != "" {
		saved, err = beside, os.Rename(saved, beside)
	}
	if err != nil {
		return fmt.Sprintf("(not saved: %v)", err)
	}
	return saved
}
