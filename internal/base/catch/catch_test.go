package catch

import (
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

func TestStackRunsFromThePanicToTheUsersOutermostFrame(t *testing.T) {
	err := Call("a test", func() error {
		_ = slices.IndexFunc([]int{1}, func(int) bool { panic("boom") })
		return nil
	})
	lines := strings.Split(err.Error(), "\n")
	NewWithT(t).Expect(lines[2:]).To(HaveExactElements(HavePrefix("goroutine "),
		ContainSubstring("TestStack"), ContainSubstring("catch_test.go"), HavePrefix("slices.IndexFunc"), ContainSubstring("slices.go"),
		ContainSubstring("TestStack"), ContainSubstring("catch_test.go")))
}
