package child

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Computing reports whether one of the process's threads is running, or is
// waiting for a core or the disk. Only Linux tells.
//
// Threads are read one by one, and work can pass to one that has been read
// already. So they are read twice, and none may have run in between.
func (p *Process) Computing() bool {
	first := p.threadStates()
	return slices.ContainsFunc(first, func(line string) bool {
		return strings.HasPrefix(line, "State:\tR") || strings.HasPrefix(line, "State:\tD")
	}) || !slices.Equal(first, p.threadStates())
}

// threadStates returns each thread's state, and how often it has left a core.
func (p *Process) threadStates() (lines []string) {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", p.PID()))
	for _, file := range files {
		status, _ := os.ReadFile(file) // a thread that has ended computes nothing
		for line := range strings.Lines(string(status)) {
			if strings.HasPrefix(line, "State:") || strings.Contains(line, "ctxt_switches:") {
				lines = append(lines, line)
			}
		}
	}
	return lines
}
