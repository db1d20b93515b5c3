package child

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"unicode/utf8"
)

const (
	headLines  = 5
	tailLines  = 20
	tailBytes  = 16 << 10
	lineWidth  = 600
	crashBytes = 4 << 20 // a trace of every goroutine can be long
)

// LastOutput returns the end of the process's output, worded for an error. It also has the first
// lines, since a program that refuses its arguments says why before it prints all of its usage.
func (p *Process) LastOutput() string {
	data, err := ReadTail(p.log, p.logStart, crashBytes)
	if err != nil {
		return fmt.Sprintf("its output is unreadable: %v", err)
	}
	hasBeginning := len(data) < crashBytes
	data = bytes.TrimSpace(data)
	if len(data) == 0 {
		return "it wrote no output"
	}
	lines := strings.Split(string(data), "\n")
	from := max(0, len(lines)-tailLines)
	// A Go crash ends with a long trace, and begins with the reason.
	for i, line := range lines[:from] {
		if strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ") || line == "WARNING: DATA RACE" {
			lines, from, hasBeginning = lines[:i+tailLines], i, false
			break
		}
	}
	heading, shown := "last output:", lines[from:]
	if hasBeginning && from > headLines {
		heading = "first and last output:"
		shown = slices.Concat(lines[:headLines], []string{fmt.Sprintf("[%d lines are left out]", from-headLines)}, shown)
	} else if hasBeginning {
		shown = lines
	}
	for i, line := range shown {
		if utf8.RuneCountInString(line) > lineWidth {
			shown[i] = fmt.Sprintf("%.*s...", lineWidth, line) // the dots tell a hider that a Secret's value may have been cut
		}
	}
	return heading + "\n    " + strings.Join(shown, "\n    ")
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

// crashed reports whether a process that we were stopping has crashed. Programs obey SIGTERM with many exit statuses, so a failing
// status alone does not count.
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
