package plane

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/control/blueprint"
)

func TestOnlyLargeCRDsTuneACollectorThatTheUserHasNot(t *testing.T) {
	g := NewWithT(t)
	tuning := func(bytes int, byUser bool) []string {
		p := &Plane{cfg: Config{Blueprint: &blueprint.Blueprint{Settings: settings.Settings{TunesGC: byUser}}}}
		p.ExpectCRDs(bytes)
		return p.apiServerEnv
	}
	g.Expect(tuning(3<<20, false)).To(ConsistOf("GOGC=400", "GOMEMLIMIT=750MiB"))
	g.Expect(tuning(3<<20, true)).To(BeEmpty())
	g.Expect(tuning(50<<10, false)).To(BeEmpty())
}
