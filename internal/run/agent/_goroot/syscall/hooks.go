package syscall

import "internal/stringslite"

// steadyMounts has a path and its replacement on alternate lines, the longest path first.
var steadyMounts, _ = Getenv("STEADYENV_MOUNTS")

// SteadyPath returns where a path leads.
func SteadyPath(path string) string {
	for rest := steadyMounts; rest != ""; {
		var from, to string
		from, rest, _ = stringslite.Cut(rest, "\n")
		to, rest, _ = stringslite.Cut(rest, "\n")
		if below, found := stringslite.CutPrefix(path, from); found && (below == "" || below[0] == '/') {
			return to + below
		}
	}
	return path
}
