package catch

import (
	"regexp"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/base/caller"
)

// frame matches a function's line in a trace, and its file's.
var frame = regexp.MustCompile(`(?m)^(?:created by )?(\S.*)\n\t(.*):\d+.*\n`)

// usersPart cuts a trace to the frames from the panic to the outermost of the user's. Without any of those it stays whole.
func usersPart(stack string) string {
	header, _, _ := strings.Cut(stack, "\n")
	frames := frame.FindAllStringSubmatch(stack, -1)
	unwinding := slices.IndexFunc(frames, func(f []string) bool {
		return strings.HasPrefix(f[1], "panic(") || strings.HasPrefix(f[1], "runtime.Goexit(")
	})
	frames = frames[unwinding+1:]
	for i, f := range slices.Backward(frames) {
		if !caller.IsLibrary(f[1], f[2]) && !strings.HasPrefix(f[1], "panic(") {
			var text strings.Builder
			for _, kept := range frames[:i+1] {
				text.WriteString(kept[0])
			}
			return header + "\n" + strings.TrimSuffix(text.String(), "\n")
		}
	}
	return stack
}
