//go:build stress

// Package stress is the suite that stock envtest cannot start: three clusters
// with huge CRDs in each process of `ginkgo -p`. Run it with `make stress`.
package stress

import (
	"fmt"
	"os"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/framework/ginkgoenv"
	"github.com/steadyenv/steadyenv/internal/testkit"
)

func TestStress(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "Stress")
}

var _ = ginkgoenv.Guard()

var usable int

var _ = BeforeSuite(func(ctx SpecContext) {
	paths, err := testkit.Paths(os.Getenv("CRDS"), GinkgoT().TempDir())
	Expect(err).NotTo(HaveOccurred())
	var cfgs []cluster.Config
	for _, name := range []string{"hub", "worker1", "worker2"} {
		cfgs = append(cfgs, cluster.Config{Name: name, Env: &envtest.Environment{CRDDirectoryPaths: paths, ErrorIfCRDPathMissing: true}})
	}
	for i, c := range framework.StartAll(GinkgoT(), cfgs...) {
		Expect(testkit.CreateAny(ctx, c.Client(), cfgs[i].Env.CRDs)).Error().NotTo(HaveOccurred())
		usable++
	}
	AddReportEntry("usable", usable, ReportEntryVisibilityNever)
})

var _ = It("has three usable clusters", func() { Expect(usable).To(Equal(3)) })

var _ = ReportAfterSuite("all clusters", func(report Report) {
	total := 0
	for _, spec := range report.SpecReports {
		for _, entry := range spec.ReportEntries {
			if entry.Name == "usable" {
				total += 3
			}
		}
	}
	want := 3 * report.SuiteConfig.ParallelTotal
	AddReportEntry(fmt.Sprintf("%d of %d clusters usable", total, want))
	Expect(total).To(Equal(want))
})
