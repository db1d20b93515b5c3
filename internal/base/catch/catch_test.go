package catch_test

import (
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/internal/base/catch"
)

func TestStackRunsFromThePanicToTheUsersOutermostFrame(t *testing.T) {
	err := catch.Call("a test", func() error {
		_ = slices.IndexFunc([]int{1}, func(int) bool { panic("boom") })
		return nil
	})
	lines := strings.Split(err.Error(), "\n")
	NewWithT(t).Expect(lines[2:]).To(HaveExactElements(HavePrefix("goroutine "),
		ContainSubstring("TestStack"), ContainSubstring("catch_test.go"), HavePrefix("slices.IndexFunc"), ContainSubstring("slices.go"),
		ContainSubstring("TestStack"), ContainSubstring("catch_test.go")))
}
