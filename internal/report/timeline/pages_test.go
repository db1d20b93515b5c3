package timeline_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/report/story"
	"github.com/steadyenv/steadyenv/internal/report/timeline"
	"github.com/steadyenv/steadyenv/internal/testkit/script"
)

const hostile = `</script><img src=x onerror="document.title='taken'">`

// TestSavePages writes the timelines that integration/browser opens, below the directory that SAVE_PAGES names.
func TestSavePages(t *testing.T) {
	dir := os.Getenv("SAVE_PAGES")
	if dir == "" {
		t.Skip("it only writes files for integration/browser")
	}
	for name, play := range map[string]func(*script.Script){
		"empty": func(*script.Script) {},
		"large": func(s *script.Script) { s.Busy(99_000) },
		"small": func(s *script.Script) {
			s.Busy(40)
			s.Write(script.System, "delete", "Pod ns/p1", "")
			s.Event(history.Filtered)
		},
		"several": several,
		"binary": func(s *script.Script) {
			s.Write(script.Test, "create", "Widget ns/a", "")
			s.Write(script.Operator, "create", "Pod ns/a", "")
			s.Request(script.Operator, "delete", "Service ns/a", script.Refused(404, "NotFound", "not found"))
			s.Mark(script.Operator, history.Crashed, "killed by the test")
			s.Add(history.Record{Actor: script.Operator, Line: &history.Line{Text: `{"level":"error","msg":"no luck"}`}})
		},
		"hostile": func(s *script.Script) {
			s.Write(script.Test, "create", "Widget ns/"+hostile, "")
			s.Reconcile("Widget ns/"+hostile, s.Event(history.Enqueued), history.Result{Error: hostile}, func() { s.Say(hostile) })
		},
	} {
		s := script.New()
		play(s)
		whole := story.New(s.Records())
		told := whole.Tell(story.Options{})
		page := timeline.Page{
			Title: name, Back: "../index.html", Failure: "shop_test.go:12: " + hostile, Text: told.Lines, Links: told.Links, Focus: told.Focus,
		}
		if _, err := timeline.Save(filepath.Join(dir, name), whole, page); err != nil {
			t.Fatal(err)
		}
	}
}

// several has two clusters, two controllers, a write of many fields, one that causes nothing, and a reconcile that fails.
func several(s *script.Script) {
	s.Busy(200)
	var fields []string
	for i := range 28 {
		fields = append(fields, fmt.Sprintf("field%02d: %d", i, i))
	}
	s.Write(script.Test, "update", "Widget ns/w0", "spec: {size: 1, "+strings.Join(fields, ", ")+"}, status: {ready: 1}")
	var made history.Seq
	failed := s.Reconcile("Widget ns/w0", s.Event(history.Enqueued), history.Result{Error: "the hinge is stuck"}, func() {
		s.Write(script.Operator, "create", "Service ns/idle", "")
		s.Cluster = "island"
		s.Write(script.Operator, "create", "Gadget ns/far", "")
		s.Cluster, made = "main", s.Event(history.Enqueued)
	})
	gadget := s.Add(history.Record{Actor: script.Operator, Reconcile: &history.Reconcile{
		Controller: "controller gadget", Key: "ns/far", Triggers: []history.Seq{made},
	}})
	s.Add(history.Record{Actor: script.Operator, Result: &history.Result{Reconcile: gadget.Seq, RequeueAfter: time.Hour}})
	s.Reconcile("Widget ns/w0", failed, history.Result{Error: "the hinge is stuck"}, nil)
	s.Write(script.System, "create", "Event ns/routine", "")
}
