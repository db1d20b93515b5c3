package child

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Computing reports whether a thread of the process or of a descendant is running, or is
// waiting for a core or the disk. Only Linux tells.
//
// Threads are read one by one, and work can pass to one that has been read
// already. So they are read twice, and none may have run in between.
func (p *Process) Computing() bool {
	first := threadStates(strconv.Itoa(p.PID()))
	return slices.ContainsFunc(first, func(line string) bool {
		return strings.HasPrefix(line, "State:\tR") || strings.HasPrefix(line, "State:\tD")
	}) || !slices.Equal(first, threadStates(strconv.Itoa(p.PID())))
}

// threadStates returns the state of each thread of a process and its descendants, and how often it has left a core.
func threadStates(pid string) (lines []string) {
	threads, _ := filepath.Glob("/proc/" + pid + "/task/*")
	for _, thread := range threads {
		status, _ := os.ReadFile(thread + "/status") // a thread that has ended computes nothing, and has no children
		children, _ := os.ReadFile(thread + "/children")
		for child := range strings.FieldsSeq(string(children)) {
			lines = append(lines, threadStates(child)...)
		}
		for line := range strings.Lines(string(status)) {
			if strings.HasPrefix(line, "State:") || strings.Contains(line, "ctxt_switches:") {
				lines = append(lines, line)
			}
		}
	}
	return lines
}
