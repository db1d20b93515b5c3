package testhook

import (
	"os/exec"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
)

func TestProductionLinksNoTestMachinery(t *testing.T) {
	g := NewWithT(t)
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	g.Expect(err).To(Succeed())
	var ours []string
	g.Expect(strings.Fields(string(out))).To(And(
		ContainElement(ContainSubstring("steadyenv"), &ours),
		Not(ContainElement(MatchRegexp(`^testing$|envtest|etcd|controller-runtime`))),
	))
	g.Expect(ours).To(ConsistOf(HaveSuffix("/internal/base/harness"), HaveSuffix("/testhook")))
}

func TestInProductionTheHooksDoNothing(t *testing.T) {
	g, cfg := NewWithT(t), &rest.Config{}
	Busy(t.Context(), "work")()
	g.Expect(Clock(t.Context())).To(Equal(clock.RealClock{}))
	g.Expect(Adopt(t.Context(), cfg)).To(And(BeIdenticalTo(cfg), HaveField("QPS", BeZero())))
}
