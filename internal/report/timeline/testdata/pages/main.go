// Command pages writes the timelines that integration/browser opens, below the directory that it is given.
package main

import (
	"log"
	"os"
	"path/filepath"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/report/story"
	"github.com/steadyenv/steadyenv/internal/report/timeline"
	"github.com/steadyenv/steadyenv/internal/testkit/script"
)

const hostile = `</script><img src=x onerror="document.title='taken'">`

func main() {
	for name, play := range map[string]func(*script.Script){
		"empty": func(*script.Script) {},
		"large": func(s *script.Script) { s.Busy(50_000) },
		"small": func(s *script.Script) {
			s.Busy(40)
			s.Write(script.System, "delete", "Pod ns/p1", "")
			s.Event(history.Filtered)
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
		if _, err := timeline.Save(filepath.Join(os.Args[1], name), whole, timeline.Page{Title: name, Text: told.Lines, Focus: told.Focus}); err != nil {
			log.Fatal(err)
		}
	}
}
