package ginkgoenv

import (
	"slices"

	"github.com/onsi/ginkgo/v2"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/framework"
)

// Fixture calls build once for an Ordered container, and returns the clusters to what it
// has made before each spec. back is [framework.Reset] or [framework.Rewind]. When the container
// ends, the clusters return to what they were before build, so the specs need no clean-up.
//
// Call it first in the container's body, and do in build what a BeforeAll would.
// clusters is a function because none has started when Ginkgo runs that body.
// Containers with fixtures can be nested, and then the inner one's back is used.
func Fixture(clusters func() []*cluster.Cluster, back framework.Return, build func()) {
	ginkgo.GinkgoHelper()
	ginkgo.BeforeAll(func() {
		if clusters == nil {
			ginkgo.Fail("ginkgoenv.Fixture: a function is nil")
		}
		f := &fixture{clusters: clusters(), back: back}
		framework.Fixture(ginkgo.GinkgoT(), back, build, f.clusters...)
		built = append(built, f)
		ginkgo.DeferCleanup(func() { built = slices.DeleteFunc(built, func(other *fixture) bool { return other == f }) })
	})
	ginkgo.BeforeEach(enterFixtures)
}

type fixture struct {
	clusters []*cluster.Cluster
	back     framework.Return
	entered  bool // by the running spec
}

// built has the fixtures of the containers around the running spec, the outermost first.
var built []*fixture

// enterFixtures is called once for each of those containers, and returns each cluster only once.
func enterFixtures() {
	var returned []*cluster.Cluster
	for _, f := range slices.Backward(built) {
		if f.entered {
			continue
		}
		f.entered = true
		ginkgo.DeferCleanup(func() { f.entered = false })
		if slices.ContainsFunc(f.clusters, func(c *cluster.Cluster) bool { return !slices.Contains(returned, c) }) {
			f.back(ginkgo.GinkgoT(), f.clusters...)
			returned = append(returned, f.clusters...)
		}
	}
}
