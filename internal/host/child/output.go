package child

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"sync"
	"syscall"
)

const (
	tailLines  = 20
	tailBytes  = 16 << 10
	lineBytes  = 600
	crashBytes = 4 << 20 // a trace of every goroutine can be long
)

// LastOutput returns the end of the process's output, worded for an error.
func (p *Process) LastOutput() string {
	data, err := ReadTail(p.log, p.logStart, crashBytes)
	if err != nil {
		return fmt.Sprintf("its output is unreadable: %v", err)
	}
	data = bytes.TrimSpace(data)
	if len(data) == 0 {
		return "it wrote no output"
	}
	lines := strings.Split(string(data), "\n")
	from := max(0, len(lines)-tailLines)
	// A Go crash ends with a long trace, and begins with the reason.
	for i, line := range lines[:from] {
		if strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ") || line == "WARNING: DATA RACE" {
			lines, from = lines[:i+tailLines], i
			break
		}
	}
	var out strings.Builder
	for _, line := range lines[from:] {
		fmt.Fprintf(&out, "\n    %.*s", lineBytes, line)
	}
	return "last output:" + out.String()
}

// ReadTail returns at most the last limit bytes of a file, from offset on.
func ReadTail(path string, offset, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.NewSectionReader(f, max(offset, size-limit), limit))
}

// tee copies to a user's writer, whose errors must not stop the log.
type tee struct {
	mu         *sync.Mutex
	log, extra io.Writer
}

func (t tee) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, _ = t.extra.Write(p)
	return t.log.Write(p)
}

// The operating system's words for a write that found no room.
var noRoom = regexp.MustCompile(`(?i)no space left on device|disk quota exceeded|file too large|not enough space on the disk`)

// diskTrouble returns a phrase for an error if the process says that it could not write its files, and else "".
func (p *Process) diskTrouble() string {
	output, _ := ReadTail(p.log, p.logStart, tailBytes) // LastOutput reports what cannot be read
	if words := noRoom.Find(output); words != nil {
		return fmt.Sprintf(" because it cannot write its files (%s)", words)
	}
	return ""
}

var crashOutput = regexp.MustCompile(`(?m)^ *(panic: |fatal error: |WARNING: DATA RACE|thread '.*panicked at|Traceback \(most recent call last\))`)

// raceDetectorStatus is the exit status of a Go program in which a race was found.
const raceDetectorStatus = 66

// crashed tells a crash from the many ways in which programs obey SIGTERM.
func (p *Process) crashed() bool {
	state := p.state
	if state == nil {
		return false
	}
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return status.Signal() != syscall.SIGTERM && status.Signal() != syscall.SIGKILL
	}
	output, _ := ReadTail(p.log, p.stopOffset.Load(), crashBytes)
	return state.ExitCode() == raceDetectorStatus || !state.Success() && crashOutput.Match(output)
}

// ShowsCrash reports whether output, or an error that quotes it, has a panic or the like.
func ShowsCrash(output string) bool { return crashOutput.MatchString(output) }
