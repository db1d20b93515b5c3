package framework

import (
	"reflect"
	"regexp"
	"runtime/debug"
	"strings"

	"github.com/steadyenv/steadyenv/internal/report/blame"
)

func isGinkgo(t TB) bool {
	kind := reflect.TypeOf(t)
	return kind.Kind() == reflect.Pointer && strings.HasPrefix(kind.Elem().PkgPath(), "github.com/onsi/ginkgo")
}

// withoutCleanups has the functions through which Ginkgo calls cleanups, reporters and containers' bodies.
var withoutCleanups = regexp.MustCompile(`ginkgo/v2/internal\.(NewCleanupNode|\(\*Suite\)\.(reportEach|runReportSuiteNode|PushNode))`)

// ginkgoTakesCleanups asks package ginkgoenv if that is linked in. The stack
// tells without it, but not in a goroutine that the node has started.
func ginkgoTakesCleanups() bool {
	runner := blame.CurrentRunner
	return !withoutCleanups.Match(debug.Stack()) && (runner == nil || runner.TakesCleanups())
}
