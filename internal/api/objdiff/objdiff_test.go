package objdiff

import (
	"testing"

	. "github.com/onsi/gomega"
)

func TestWithin(t *testing.T) {
	NewWithT(t).Expect([]bool{Within("a.b[0]", "a.b"), Within("a.bc", "a.b")}).To(Equal([]bool{true, false}))
}
