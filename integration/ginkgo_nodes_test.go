package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
)

// describeNodes calls the framework from every kind of node. Specs whose names begin with "fails" are meant to.
func describeNodes() {
	var c *cluster.Cluster
	t := ginkgo.GinkgoT
	ginkgo.BeforeSuite(func() { c = framework.Start(t(), cluster.Config{}) })
	ginkgo.Describe("ordered", ginkgo.Ordered, func() {
		var op *operator.Operator
		ginkgo.BeforeAll(func() {
			op = framework.StartOperator(t(), c, operator.Config{Setup: echo(nil)})
			framework.Create(t(), c, configMap("shared"))
			framework.Checkpoint(t(), c)
		})
		ginkgo.BeforeEach(func() { ginkgo.DeferCleanup(func() { framework.Reset(t(), c) }) })
		for _, name := range []string{"first", "second"} {
			ginkgo.It(name, func(ctx context.Context) {
				Expect(op.Leader()).To(BeZero())
				Expect(get(c.Client(), secret("shared"))()).To(Succeed())
				Expect(c.Client().Create(ctx, configMap("own"))).To(Succeed())
			})
		}
		ginkgo.AfterAll(func() {
			framework.Settle(t(), c)
			ginkgo.DeferCleanup(func() { framework.FastForward(t(), time.Hour, c) })
		})
	})
	ginkgo.It("fails in a cleanup", func() { ginkgo.DeferCleanup(func() { framework.Namespace(t(), c) }) })
	ginkgo.Describe("fails in a reporter", func() {
		ginkgo.ReportAfterEach(func(ginkgo.SpecReport) { framework.Namespace(t(), c) })
		ginkgo.It("", func() {})
	})
	// The node is abandoned in the middle of a start, and its cleanup must end that.
	ginkgo.It("fails by its time-out", func(context.Context) {
		framework.StartOperator(t(), c, operator.Config{Setup: func(ctx context.Context, _ manager.Manager) error {
			<-ctx.Done()
			fmt.Fprintln(ginkgo.GinkgoWriter, "the abandoned start has ended")
			return nil
		}})
	}, ginkgo.NodeTimeout(time.Second), ginkgo.GracePeriod(time.Second))
	ginkgo.AfterSuite(func() {
		framework.Reset(t(), c)
		Expect(get(c.Client(), secret("shared"))()).To(beNotFound(), "the container's checkpoint has ended")
	})
}

func TestGinkgoNodesOfEveryKind(t *testing.T) {
	takeTurn(t)
	g := NewWithT(t)
	output, dir := ginkgoParallel(t, "nodes")
	var reports []types.Report
	g.Expect(json.Unmarshal(must(os.ReadFile(filepath.Join(dir, "report.json"))), &reports)).To(Succeed(), output)
	outcomes := map[string]string{}
	for _, spec := range reports[0].SpecReports {
		if spec.Failed() || spec.LeafNodeType == types.NodeTypeIt {
			outcomes[strings.TrimSpace(spec.FullText())] = fmt.Sprint(spec.State, " ", spec.Failure.Message, spec.CapturedGinkgoWriterOutput)
		}
	}
	refused := containAll("failed", "Ginkgo takes no DeferCleanup here")
	g.Expect(outcomes).To(And(HaveLen(5), HaveKeyWithValue("ordered first", HavePrefix("passed")), HaveKeyWithValue("ordered second", HavePrefix("passed")),
		HaveKeyWithValue("fails in a cleanup", refused), HaveKeyWithValue("fails in a reporter", refused),
		HaveKeyWithValue("fails by its time-out", containAll("timedout", "the abandoned start has ended"))), output)
}
