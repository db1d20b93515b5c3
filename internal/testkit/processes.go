package testkit

import (
	"slices"
	"strings"
)

// Process is a live process.
type Process struct {
	PID     int
	RSS     int64 // bytes
	Frozen  bool  // a signal has stopped it
	Command string
}

// Processes returns the processes whose command line has all the given texts.
func Processes(texts ...string) ([]Process, error) {
	all, err := allProcesses()
	return slices.DeleteFunc(all, func(p Process) bool {
		return slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(p.Command, text) })
	}), err
}
