package ginkgoenv

import (
	"reflect"
	"slices"

	"github.com/onsi/ginkgo/v2"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/framework"
)

// Clusters gives clusters that have not started yet when Ginkgo runs a container's body.
// It is the address of the suite's variable for one cluster, or a function that returns several.
type Clusters interface {
	**cluster.Cluster | ~func() []*cluster.Cluster
}

// Fixture has each spec of a container begin from what build has made, once the operators have finished with it.
// Afterwards the clusters return to what they were before build, so the specs need no clean-up.
// back is [framework.Reset] or [framework.Rewind].
//
//	ginkgoenv.Fixture(&c, framework.Rewind, func() { ... })
//
// In an Ordered container build is called once, and the clusters are returned to its result before each spec.
// In any other, and inside the fixture of any other, it is called for each spec. The specs can then run in parallel and in any order.
//
// Call Fixture first in the container's body. Containers with fixtures can be nested, and then the inner one's back is used.
func Fixture[C Clusters](clusters C, back framework.Return, build func()) {
	ginkgo.GinkgoHelper()
	var f *fixture
	setUp := func(perSpec bool) {
		f = &fixture{clusters: resolve(clusters), back: back, perSpec: perSpec}
		framework.Fixture(ginkgo.GinkgoT(), back, build, f.clusters...)
		built = append(built, f)
		ginkgo.DeferCleanup(func() { built = slices.DeleteFunc(built, func(other *fixture) bool { return other == f }) })
	}
	if ginkgo.CurrentTreeConstructionNodeReport().IsInOrderedContainer {
		ginkgo.BeforeAll(func() {
			if !slices.ContainsFunc(built, func(outer *fixture) bool { return outer.perSpec }) {
				setUp(false)
			}
		})
	}
	ginkgo.BeforeEach(func() {
		if !slices.Contains(built, f) {
			setUp(true)
		}
		enterFixtures()
	})
}

func resolve[C Clusters](clusters C) []*cluster.Cluster {
	value := reflect.ValueOf(clusters)
	if value.IsNil() {
		ginkgo.Fail("ginkgoenv.Fixture: a function is nil, or the pointer to the cluster is")
	}
	if one, ok := value.Interface().(**cluster.Cluster); ok {
		return []*cluster.Cluster{*one}
	}
	return value.Call(nil)[0].Interface().([]*cluster.Cluster)
}

type fixture struct {
	clusters []*cluster.Cluster
	back     framework.Return
	perSpec  bool // it has been built for the running spec alone
	entered  bool // by the running spec
}

// built has the fixtures of the containers around the running spec, the outermost first.
var built []*fixture

// enterFixtures is called once for each of those containers, and returns each cluster only once.
func enterFixtures() {
	var returned []*cluster.Cluster
	for _, f := range slices.Backward(built) {
		if f.entered || f.perSpec {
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
