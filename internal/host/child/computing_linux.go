package child

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// Computing reports whether one of the process's threads is running, or is
// waiting for a core or the disk. Only Linux tells.
func (p *Process) Computing() bool {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", p.PID()))
	return slices.ContainsFunc(threads, func(file string) bool {
		stat, _ := os.ReadFile(file) // a thread that has ended computes nothing
		state := stat[bytes.LastIndexByte(stat, ')')+1:]
		return bytes.HasPrefix(state, []byte(" R")) || bytes.HasPrefix(state, []byte(" D"))
	})
}
