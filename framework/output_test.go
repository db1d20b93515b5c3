package framework

import (
	"os"
	"os/exec"
	"regexp"
	"testing"

	. "github.com/onsi/gomega"
)

const printingVariable = "FRAMEWORK_TEST_PRINTS"

// printAround writes messages from a test and its subtests, and checks the last one if the variable says "known".
func printAround(t *testing.T) {
	last := func(t *testing.T) func(string) {
		if os.Getenv(printingVariable) != "known" {
			return func(string) {}
		}
		s := scopeOf(t)
		return func(want string) { NewWithT(t).Expect(s.lastMessage()).To(MatchRegexp(want)) }
	}
	lastIs := last(t)
	t.Log("first")
	t.Log("100% wrong\non two lines")
	t.Run("plain", func(t *testing.T) { t.Log("a subtest's") })
	lastIs(`^output_test.go:\d+: 100% wrong\n +on two lines$`)
	t.Run("parallel", func(t *testing.T) {
		lastIs := last(t)
		t.Parallel()
		t.Log("its own")
		lastIs(`: its own$`)
	})
	t.Log("after the subtests")
}

func TestLastMessageIsKnownAndTheOutputUnchanged(t *testing.T) {
	if os.Getenv(printingVariable) != "" {
		printAround(t)
		return
	}
	g := NewWithT(t)
	for _, verbosity := range []string{"false", "true", "test2json"} {
		output := func(mode string) string {
			child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v="+verbosity)
			child.Env = append(os.Environ(), printingVariable+"="+mode)
			text, err := child.CombinedOutput()
			g.Expect(err).NotTo(HaveOccurred(), "%s", text)
			return regexp.MustCompile(`\(\d+\.\d+s\)`).ReplaceAllString(string(text), "")
		}
		g.Expect(output("known")).To(Equal(output("stock")), verbosity)
	}
}
