//go:build !linux

package testkit

import (
	"os/exec"
	"strconv"
	"strings"
)

func allProcesses() (all []Process, err error) {
	out, err := exec.Command("ps", "-A", "-ww", "-o", "pid=,rss=,state=,args=").Output()
	for line := range strings.Lines(string(out)) {
		if fields := strings.Fields(line); len(fields) > 3 {
			pid, _ := strconv.Atoi(fields[0]) // ps prints numbers
			kb, _ := strconv.ParseInt(fields[1], 10, 64)
			all = append(all, Process{pid, kb << 10, strings.HasPrefix(fields[2], "T"), strings.Join(fields[3:], " ")})
		}
	}
	return all, err
}
