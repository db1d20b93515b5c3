package handover

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/internal/control/plane"
)

func TestOnlyAClusterWithMostlyTheSameNamesIsNear(t *testing.T) {
	type crds = map[string]string
	for _, c := range []struct {
		have, want crds
		changes    int
		near       bool
	}{
		{nil, nil, 0, true},
		{crds{"a": "1"}, crds{"a": "2"}, 1, true},
		{crds{"a": "1"}, crds{"a": "1", "b": "1"}, 1, true},
		{crds{"a": "1"}, nil, 1, false},
		{crds{"a": "1", "b": "1"}, crds{"a": "1", "c": "1"}, 2, false},
	} {
		if changes, near := distance(c.have, c.want); changes != c.changes || near != c.near {
			t.Errorf("%v: got %d, %t", c, changes, near)
		}
	}
}

func TestAnOldClusterIsNotKept(t *testing.T) {
	g := NewWithT(t)
	g.Expect((&Record{Started: time.Now()}).TimeToKeep(time.Minute)).To(Equal(time.Minute))
	g.Expect((&Record{Started: time.Now().Add(-MaxAge)}).TimeToKeep(time.Minute)).To(BeNumerically("<=", 0))
	g.Expect((&Record{Started: time.Now(), Servers: plane.Kept{FrontPorts: make([]int, maxHolders)}}).TimeToKeep(time.Minute)).To(BeZero())
}
