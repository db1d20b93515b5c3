// Package diagnose says what is known when a test fails, and saves the evidence.
package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/report/blame"
	"github.com/steadyenv/steadyenv/internal/report/story"
	"github.com/steadyenv/steadyenv/internal/report/timeline"
)

const (
	lineWidth = 400
	timeLimit = 20 * time.Second
	// afterglow is how long the diagnostics wait after a failure. An operator's write in that time often shows that the test looked too
	// early.
	afterglow = time.Second
)

// inquiry is a test with the evidence about it.
type inquiry struct {
	test     *blame.Owner
	ownDir   func() string
	told     story.Options
	clusters []*clusterEvidence
	// rest has the evidence of everything other than a cluster, such as a proxy.
	rest []Notes
}

// Report saves a failed test's artifacts and returns its story, or "" if the test has used nothing of ours.
// ownDir returns the test's own directory for artifacts, or "". said has the errors that the test has printed.
func Report(o *blame.Owner, ownDir func() string, said ...string) string {
	q := inquire(o, ownDir)
	if q == nil {
		return ""
	}
	q.told.Said = said
	o.Explain()
	if slices.ContainsFunc(q.clusters, (*clusterEvidence).hasOperators) {
		time.Sleep(afterglow)
	}
	return q.explain()
}

// inquire returns nil for a test that has to do with nothing of ours.
func inquire(o *blame.Owner, ownDir func() string) *inquiry {
	q := &inquiry{test: o, ownDir: ownDir, told: story.Options{Since: history.Now(), ByOthers: o.IsOthers}}
	for _, s := range o.Subjects() {
		cluster, isCluster := s.Evidence.(*clusterEvidence)
		var first *history.Record
		if isCluster {
			// A test can use a cluster before, or without, any call that tells us so.
			first = cluster.firstRecord(o.HasMade)
		}
		switch {
		case !s.IsCovered && first == nil:
			continue
		case isCluster:
			q.clusters, q.told.Since = append(q.clusters, cluster), min(q.told.Since, max(cluster.since, min(s.Since, before(first))))
		default:
			q.rest = append(q.rest, s.Evidence.(Notes))
		}
		q.told.Failures = append(q.told.Failures, prefixed(s.Evidence.Name(), s.Log.Summary(o))...)
	}
	if len(q.clusters)+len(q.rest) == 0 {
		return nil
	}
	return q
}

// before returns the last place before a record and all that it has caused.
func before(r *history.Record) history.Seq {
	switch {
	case r == nil:
		return history.Now()
	case r.Request != nil:
		return r.Request.Began
	}
	return r.Seq - 1
}

// read returns the clusters' story, and whether their histories still have all of the case.
func (q *inquiry) read(ctx context.Context) (s *story.Story, complete bool) {
	var records []*history.Record
	named := map[string]int{}
	complete = true
	var hiders []secrets.Hider
	for _, e := range q.clusters {
		if frozen := e.examine(ctx); frozen != nil {
			q.told.Failures = append(q.told.Failures, e.Name()+": "+frozen.Error())
		}
		// Clusters that were started one by one have the same name by default, and their revisions must not mix.
		name := e.Name()
		named[name]++
		if named[name] > 1 {
			name = fmt.Sprintf("%s-%d", name, named[name])
		}
		_, whole := e.cluster.History().Since(q.told.Since)
		if !e.down.Load() {
			e.cluster.ReadSecrets(ctx)
		}
		records, hiders, complete = append(records, e.recordsAs(name)...), append(hiders, e.cluster.Hider()), complete && whole
	}
	slices.SortFunc(records, func(a, b *history.Record) int { return cmp.Compare(a.Seq, b.Seq) })
	return story.New(records, hiders...), complete
}

func (q *inquiry) explain() string {
	ctx, cancel := poll.Within(context.Background(), timeLimit)
	defer cancel()
	s, complete := q.read(ctx)
	if !complete {
		q.told.Notes = append(q.told.Notes, "the history has forgotten the oldest records of this test")
	}
	for _, e := range q.rest {
		q.told.Notes = append(q.told.Notes, prefixed(e.Name(), e.Lines())...)
	}
	began, isOurs := s.Concerns(q.told)
	for _, e := range q.clusters {
		q.told.Notes = append(q.told.Notes, prefixed(e.Name(), e.notes(ctx, q.told.Since, q.test.Opened, began, isOurs))...)
	}
	// The three lines that are left are for the heading, the directory, and what could not be saved.
	q.told.Lines = story.MaxLines - 3
	told := s.Tell(q.told)
	lines := told.Lines
	if len(lines) == 0 {
		lines = []string{"the test has written nothing, and nothing has failed in the background"}
	}
	page, err := q.save(ctx, s, told)
	if page != "" {
		lines = append(lines, "the timeline, with the logs and objects beside it: "+page)
	}
	if err != nil {
		lines = append(lines, "not all could be saved: "+story.OneLine(s.Hide(err.Error()), lineWidth))
	}
	return "steadyenv diagnostics:\n  " + strings.Join(lines, "\n  ")
}

// save returns the path of the timeline, or "" if there is no directory.
func (q *inquiry) save(ctx context.Context, s *story.Story, told story.Told) (page string, err error) {
	page, err = q.saveTimeline("failed", s, told)
	if page == "" {
		return "", err
	}
	place := func(e blame.Evidence) string {
		return unused(filepath.Join(filepath.Dir(page), kube.Slug(e.Name(), 80)))
	}
	for _, e := range q.clusters {
		err = errors.Join(err, e.save(ctx, place(e), s.Hider))
	}
	for _, e := range q.rest {
		err = errors.Join(err, e.save(place(e), s.Hider))
	}
	return page, err
}

func (q *inquiry) saveTimeline(verdict string, s *story.Story, told story.Told) (page string, err error) {
	name := cmp.Or(q.test.Name, "suite")
	dir, err := newArtifactDir(verdict+"-"+name, q.ownDir)
	if err != nil {
		return "", err
	}
	failure := strings.Join(q.told.Said[max(0, len(q.told.Said)-1):], "")
	return timeline.Save(dir, s, timeline.Page{
		Title: name + " " + verdict, Failure: failure, Text: told.Lines, Links: told.Links, Focus: told.Focus, Since: q.told.Since,
	})
}

// KeepTimeline saves a passed test's timeline if STEADYENV_TIMELINE asks for it, and returns a line that says where, or "".
func KeepTimeline(o *blame.Owner, ownDir func() string) string {
	// A start has reported bad values.
	if s, _ := settings.Read(); !s.Timeline {
		return ""
	}
	q := inquire(o, ownDir)
	if q == nil || len(q.clusters) == 0 {
		return ""
	}
	ctx, cancel := poll.Within(context.Background(), timeLimit)
	defer cancel()
	s, _ := q.read(ctx)
	page, err := q.saveTimeline("passed", s, story.Told{})
	if err != nil {
		return fmt.Sprintf("steadyenv could not save the timeline: %v", err)
	}
	return "steadyenv timeline: " + page
}

func prefixed(name string, lines []string) (out []string) {
	for _, line := range lines {
		out = append(out, name+": "+line)
	}
	return out
}

// Notes is the evidence of something that has a few lines to say, and perhaps a file to save.
type Notes struct {
	Subject string
	Lines   func() []string
	File    func() string // returns its content; optional
}

// Name implements [blame.Evidence].
func (n Notes) Name() string { return n.Subject }

func (n Notes) save(path string, hider secrets.Hider) error {
	if n.File == nil {
		return nil
	}
	return os.WriteFile(path+".log", []byte(hider.Hide(n.File())), 0o600)
}
