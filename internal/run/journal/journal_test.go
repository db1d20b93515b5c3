package journal

import (
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/api/tap"
)

func TestLinesOutlastTheHistory(t *testing.T) {
	g, log := NewWithT(t), history.NewLog("")
	j, err := Open(t.Context(), filepath.Join(t.TempDir(), "log"), tap.New(tap.Config{History: log}), secrets.Hider{})
	g.Expect(err).NotTo(HaveOccurred())
	defer j.Close()
	j.write("first")
	log.Add(history.Record{Change: &history.Change{After: make([]byte, history.MaxBytes)}})
	g.Expect(j.Lines()).To(HaveExactElements("first"))
	for range Lines {
		j.write("later")
	}
	g.Expect(j.Lines()).To(And(HaveLen(Lines), HaveEach("later")))
}
