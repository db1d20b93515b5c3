package ginkgoenv

import (
	"fmt"
	"slices"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"

	"github.com/steadyenv/steadyenv/internal/report/blame"
)

func init() { blame.CurrentRunner = runner{} }

// runner tells package framework, which must not import Ginkgo, which node is running.
type runner struct{}

// currentNode returns the running node's type and its index among the spec's events, which is -1 outside a node.
func currentNode(report types.SpecReport) (types.NodeType, int) {
	for i, event := range slices.Backward(report.SpecEvents) {
		if event.SpecEventType == types.SpecEventNodeStart {
			return event.NodeType, i
		}
	}
	return types.NodeTypeInvalid, -1
}

// CurrentTest gives all per-spec nodes of one attempt the same key, and any other
// node a key of its own. In an ordered container a BeforeEach may run just once.
func (runner) CurrentTest() string {
	report := ginkgo.CurrentSpecReport()
	key := fmt.Sprint(report.LeafNodeLocation, report.StartTime, report.NumAttempts)
	perSpec := types.NodeTypeIt
	if !report.IsInOrderedContainer {
		perSpec |= types.NodeTypeBeforeEach | types.NodeTypeJustBeforeEach | types.NodeTypeJustAfterEach | types.NodeTypeAfterEach
	}
	if node, i := currentNode(report); !node.Is(perSpec) {
		key = fmt.Sprint(key, " node ", i)
	}
	return key
}

func (runner) TakesCleanups() bool {
	const refusing = types.NodeTypeCleanupInvalid | types.NodeTypeCleanupAfterEach | types.NodeTypeCleanupAfterAll | types.NodeTypeCleanupAfterSuite |
		types.NodeTypeReportBeforeEach | types.NodeTypeReportAfterEach | types.NodeTypeReportBeforeSuite | types.NodeTypeReportAfterSuite
	node, i := currentNode(ginkgo.CurrentSpecReport())
	return i >= 0 && !node.Is(refusing)
}
