package ginkgoenv_test

import (
	"fmt"

	. "github.com/onsi/ginkgo/v2"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/framework/ginkgoenv"
)

func ExampleGuard() {
	// In a suite, these declarations are at the top level of the file.
	var c *cluster.Cluster
	var _ = ginkgoenv.Guard()
	var _ = BeforeSuite(func() { c = framework.Start(GinkgoT(), cluster.Config{}) })
	var _ = It("has a namespace", func() { framework.Namespace(GinkgoT(), c) })

	fmt.Println(PreviewSpecs("Example").PreRunStats.TotalSpecs, "spec")
	// Output: 1 spec
}
