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

// steadyFenced gives a program that the operator starts a proxy at which nothing listens, for all but loopback.
func steadyFenced(attr *ProcAttr) *ProcAttr {
	const nowhere, loopback = "=http://127.0.0.1:1", "=127.0.0.1,::1,localhost"
	var fenced ProcAttr
	if attr != nil {
		fenced = *attr
	}
	given := fenced.Env
	fenced.Env = []string{
		"http_proxy" + nowhere, "https_proxy" + nowhere, "all_proxy" + nowhere, "no_proxy" + loopback,
		"HTTP_PROXY" + nowhere, "HTTPS_PROXY" + nowhere, "ALL_PROXY" + nowhere, "NO_PROXY" + loopback,
	}
	for _, variable := range given {
		if name, _, _ := stringslite.Cut(variable, "="); !stringslite.HasSuffix(name, "_proxy") && !stringslite.HasSuffix(name, "_PROXY") {
			fenced.Env = append(fenced.Env, variable)
		}
	}
	return &fenced
}
