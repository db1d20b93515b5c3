package testkit

import (
	"os/exec"
	"strconv"
	"strings"
)

// Process is a line of ps.
type Process struct {
	PID     int
	RSS     int64 // bytes
	Command string
}

// Processes returns the live processes whose command line has all the given texts.
func Processes(texts ...string) ([]Process, error) {
	out, err := exec.Command("ps", "-A", "-ww", "-o", "pid=,rss=,stat=,args=").Output()
	var found []Process
lines:
	for line := range strings.Lines(string(out)) {
		fields := strings.Fields(line)
		if len(fields) < 4 || strings.HasPrefix(fields[2], "Z") {
			continue
		}
		p := Process{Command: strings.Join(fields[3:], " ")}
		for _, text := range texts {
			if !strings.Contains(p.Command, text) {
				continue lines
			}
		}
		p.PID, _ = strconv.Atoi(fields[0]) // ps prints numbers
		kb, _ := strconv.ParseInt(fields[1], 10, 64)
		p.RSS = kb << 10
		found = append(found, p)
	}
	return found, err
}
