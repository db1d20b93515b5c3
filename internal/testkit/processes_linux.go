package testkit

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// allProcesses reads /proc, since small containers have no ps. A process that
// ends meanwhile has an empty command, as a zombie does.
func allProcesses() (all []Process, err error) {
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		command, _ := os.ReadFile("/proc/" + entry.Name() + "/cmdline")
		memory, _ := os.ReadFile("/proc/" + entry.Name() + "/statm")
		status, _ := os.ReadFile("/proc/" + entry.Name() + "/status")
		frozen := strings.Contains(string(status), "\nState:\tT")
		var size, resident int64
		_, _ = fmt.Sscan(string(memory), &size, &resident)
		all = append(all, Process{pid, resident * int64(os.Getpagesize()), frozen, strings.ReplaceAll(string(command), "\x00", " ")})
	}
	return all, err
}
