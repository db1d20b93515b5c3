package kubelet_test

import (
	"testing"

	"github.com/steadyenv/steadyenv/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }
