package catch

import (
	"regexp"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/base/caller"
)

// frame matches a function's line in a trace, and the line with its file. Its groups are the function, the file and the line's number.
var frame = regexp.MustCompile(`(?m)^(?:created by )?(\S.*)\n\t(.*):(\d+).*\n`)

// unwinding matches the functions in which a panic or a Goexit begins, and framework those that pass one on.
var (
	unwinding = regexp.MustCompile(`^(panic|runtime\.Goexit)\(`)
	framework = regexp.MustCompile(`^(panic\(|runtime\.|internal/|testing\.|github\.com/onsi/|k8s\.io/apimachinery/pkg/util/runtime\.)`)
)

// unwound returns the frames of a trace that are being unwound, the innermost first.
func unwound(stack string) [][]string {
	frames := frame.FindAllStringSubmatch(stack, -1)
	return frames[1+slices.IndexFunc(frames, func(f []string) bool { return unwinding.MatchString(f[1]) }):]
}

// location returns the file and line that have panicked, passing over the runtime and test frameworks.
func location(stack string) string {
	for _, f := range unwound(stack) {
		if !framework.MatchString(f[1]) {
			return f[2] + ":" + f[3]
		}
	}
	return "an unknown place"
}

// usersPart cuts a trace to the frames from the panic to the user's outermost one. A trace with no frame of the user's stays whole.
func usersPart(stack string) string {
	text, _, _ := strings.Cut(stack, "\n")
	cut := stack
	for _, f := range unwound(stack) {
		text += "\n" + strings.TrimSuffix(f[0], "\n")
		if !caller.IsLibrary(f[1], f[2]) && !unwinding.MatchString(f[1]) {
			cut = text
		}
	}
	return cut
}
