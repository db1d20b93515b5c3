package report

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/report/story"
	"github.com/steadyenv/steadyenv/internal/search/excuses"
	"github.com/steadyenv/steadyenv/internal/search/rules"
)

// linesShown bounds the lists that only repeat one point.
const linesShown = 8

// Counts reads like "31 cases, 2 findings, 1 note".
func (r *Report) Counts() string {
	text := counted(r.Trials, "case") + ", " + counted(len(r.Findings), "finding")
	if len(r.Notes) > 0 {
		text += ", " + counted(len(r.Notes), "note")
	}
	for _, part := range []struct {
		n    int
		what string
	}{{len(r.Accepted), "accepted"}, {r.NotTried, "not tried"}, {r.NotTriggered, "not carried out"}} {
		if part.n > 0 {
			text += fmt.Sprintf(", %d %s", part.n, part.what)
		}
	}
	if r.Shard != "" {
		text += ", in shard " + r.Shard
	}
	return text
}

// String gives the counts, and then what is neither a finding nor a note.
func (r *Report) String() string {
	const few = 3
	text := r.Counts() + section("Could not judge:", slices.Concat(r.Unjudged, r.Unmatched), linesShown)
	text += section("Not confirmed by replays:", r.Unconfirmed, linesShown)
	text += section("Not compared, since it differs by chance:", r.ByChance, few)
	if r.Command == "" {
		text += section("Cases not tried:", r.Untried, linesShown)
	}
	return text + section("Coverage:", r.Coverage, len(r.Coverage))
}

// Terminal tells the whole report for a command's output: one line for each finding and note, the details, and the verdict.
func (r *Report) Terminal() (text string) {
	const few = 3
	for i, f := range r.Findings {
		text += fmt.Sprintf("FINDING %d: %s (%s)\n", i+1, f.Headline, f.Rule)
	}
	for _, note := range r.Notes {
		text += fmt.Sprintf("note: %s (%s, %d)\n", note.Headline, note.Excuse, r.Excused[note.Excuse])
	}
	for i, f := range r.Findings {
		text += fmt.Sprintf("\n%d. %s", i+1, f.facts(few))
		if r.Trials == 1 {
			text += f.course()
		}
		text += labelled("Timeline", f.Timeline) + labelled("Repeat", f.Command) + "\n"
	}
	short := *r
	short.Coverage = shortened(r.Coverage)
	return fmt.Sprintf("%s\n%s\nVerdict: %s\n", text, &short, r.Verdict)
}

// shortened keeps the coverage of a large project from pushing the findings off the screen. Its sums come first.
func shortened(coverage []string) []string {
	const most, width = 12, 200
	if len(coverage) <= most {
		return coverage
	}
	var sums, others []string
	for _, line := range coverage {
		if line = story.OneLine(line, width); shardLine.MatchString(line) {
			sums = append(sums, line)
		} else {
			others = append(others, line)
		}
	}
	return append(slices.Concat(sums, others)[:most], "The page and the JSON have all of this in full.")
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// Summary tells what has happened, and how to go on.
func (f Finding) Summary() string { return f.facts(linesShown) + f.advice() }

// String tells the whole finding.
func (f Finding) String() string {
	text := f.facts(linesShown) + f.course()
	if len(f.AlsoBy) > 0 {
		text += "\nOther cases that show it: " + kube.Enumerate(f.AlsoBy)
	}
	if f.Command != "" {
		return text + "\nTo repeat it: " + f.Command
	}
	if f.Pin != "" {
		text += section("To pin it in an ordinary test:", []string{f.Pin}, 1)
	}
	return text + f.advice()
}

// facts gives the headline, and what was done, what was expected and what happened.
func (f Finding) facts(most int) string {
	return fmt.Sprintf("%s (%s, %s)", f.Headline, f.Rule, f.Grade) + labelled("Done", f.Story) + labelled("Expected", f.Expected) +
		labelled("Happened", strings.Join(atMost(most, f.Differences), "\n")) + labelled("Code", f.Source) + labelled("Remedy", f.Remedy)
}

func (f Finding) course() string {
	return section("What led to it:", f.Writes, len(f.Writes)) +
		section("Writes that only the other run made, which need not be the right one:", f.Missing, len(f.Missing)) +
		section("The operator's log:", f.Log, len(f.Log))
}

func (f Finding) advice() (text string) {
	if f.Timeline != "" {
		text += "\nIts timeline: " + f.Timeline
	}
	if f.Plan != "" {
		text += fmt.Sprintf("\nTo run only this, set STEADYENV_REPLAY=%s, or add:\n    Replay: %q,", kube.ShellQuote(f.Plan), f.Plan)
	}
	if len(f.Accept) > 0 {
		text += fmt.Sprintf("\nTo accept it:\n    Accept: %#v,", f.Accept)
	}
	if len(f.Ignore) > 0 {
		text += "\nTo leave it out of all comparisons:\n    Ignore: []explore.Mask{" + strings.Join(f.Ignore, ", ") + "},"
	}
	return text
}

// atMost returns so many lines, and then one that counts the others. A single other line is shown instead.
func atMost(most int, lines []string) []string {
	if len(lines) <= most+1 {
		return lines
	}
	return append(lines[:most:most], fmt.Sprintf("(%d more)", len(lines)-most))
}

// labelled returns a text after a line break and a label, with its further lines below the first. It is empty without a text.
func labelled(label, text string) string {
	if text == "" {
		return ""
	}
	return fmt.Sprintf("\n   %-10s%s", label+":", strings.ReplaceAll(text, "\n", "\n             "))
}

// section returns a heading and at most so many indented lines, each after a line break. It is empty without lines.
func section(heading string, lines []string, most int) string {
	if len(lines) == 0 {
		return ""
	}
	text := "\n" + heading
	for _, line := range atMost(most, lines) {
		text += "\n    " + strings.ReplaceAll(line, "\n", "\n    ")
	}
	return text
}

// Explain tells a rule or an excuse, or with no name lists them all.
func Explain(name string) (string, error) {
	var list string
	for _, rule := range rules.All {
		if rule.Name == name {
			text := fmt.Sprintf("%s (%s)", rule.Name, rule.Grade) + labelled("Finds", rule.Doc) + labelled("Expected", rule.Expected) + labelled("Remedy", rule.Remedy)
			return text + labelled("Excuses", strings.Join(excusesOf(rule), ", ")) + "\n", nil
		}
		list += fmt.Sprintf("%-25s %s\n", rule.Name, rule.Expected)
	}
	list += "\nThese excuses make a finding a note:\n"
	for _, excuse := range excuses.All {
		if excuse.Name == name {
			return fmt.Sprintf("%s makes a finding a note: %s.%s\n", excuse.Name, excuse.Reason, labelled("Evidence", excuse.Doc)), nil
		}
		list += fmt.Sprintf("%-25s %s.\n", excuse.Name, capitalised(excuse.Reason))
	}
	if name != "" {
		return "", fmt.Errorf("there is no rule or excuse %q; `steadyenv explain` lists them", name)
	}
	return list, nil
}

func excusesOf(rule *rules.Rule) (names []string) {
	for _, excuse := range excuses.All {
		if slices.Contains(excuse.Rules, rule) {
			names = append(names, excuse.Name)
		}
	}
	return names
}

func capitalised(text string) string {
	_, size := utf8.DecodeRuneInString(text)
	return strings.ToUpper(text[:size]) + text[size:]
}
