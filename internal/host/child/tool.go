package child

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"strings"

	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// Output runs a tool to its end, and returns its standard output, also if it fails. The tool and all that it has started
// are killed when ctx or this process ends. An error has the last lines of its standard error.
func Output(ctx context.Context, cmd *exec.Cmd) ([]byte, error) { return Compile(ctx, cmd, nil) }

// Compile is [Output] for `go build -v`, which names each package that it compiles. progress gets the number of those names so far.
// An error leaves them out, since hundreds may follow the compiler's message.
func Compile(ctx context.Context, cmd *exec.Cmd, progress func(packages int)) ([]byte, error) {
	stdout, stderr := &bytes.Buffer{}, &complaints{progress: progress}
	cmd.Stdout, cmd.Stderr = stdout, stderr
	process, err := StartCmd(cmd)
	if err != nil {
		return nil, err
	}
	defer process.Kill()
	if err := poll.Receive(ctx, process.done); err != nil {
		return nil, err
	}
	if !process.state.Success() {
		lines := strings.Split(strings.TrimSpace(stderr.text.String()+stderr.partial), "\n")
		err = fmt.Errorf("%s: %s", process.state, strings.Join(lines[max(0, len(lines)-tailLines):], "\n    "))
	}
	return stdout.Bytes(), err
}

// complaints keeps a tool's standard error. With progress, it counts the lines that only name a package, and drops them.
type complaints struct {
	progress func(packages int)
	packages int
	text     strings.Builder
	partial  string
}

func (c *complaints) Write(p []byte) (int, error) {
	lines := strings.Split(c.partial+string(p), "\n")
	c.partial = lines[len(lines)-1]
	for _, line := range lines[:len(lines)-1] {
		if c.progress == nil || strings.ContainsAny(line, " \t") {
			c.text.WriteString(line + "\n")
			continue
		}
		c.packages++
		c.progress(c.packages)
	}
	return len(p), nil
}
