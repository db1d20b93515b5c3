package logs

import (
	"errors"
	"testing"

	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/gomega"
)

func TestLines(t *testing.T) {
	var lines []string
	log := Lines(1, func(line string) { lines = append(lines, line) })
	log.Info(`a "plain" line`)
	log.V(2).Info("too verbose")
	named := log.WithName("a").WithName("b")
	named.V(1).Info("with a pair", "n", 1)
	named.WithValues("key", "value").Error(errors.New("boom"), "failed", "n", 2)
	NewWithT(t).Expect(lines).To(HaveExactElements(
		`a "plain" line`, `a/b: with a pair "n"=1`, MatchRegexp(`^a/b: error: failed "error"="boom" +"key"="value" "n"=2$`)))
}

func TestAnEntryKeepsItsCaller(t *testing.T) {
	var line string
	next := funcr.New(func(_, args string) { line = args }, funcr.Options{LogCaller: funcr.All, LogCallerFunc: true})
	Func(func(int) bool { return true }, func(e Entry) { e.PassTo(next) }).Info("hello")
	NewWithT(t).Expect(line).To(ContainSubstring(`logs.TestAnEntryKeepsItsCaller"`))
}
