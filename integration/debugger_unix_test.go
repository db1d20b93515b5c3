//go:build unix

package integration

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/internal/base/poll"
)

func init() {
	// This process is stopped for longer than its limit, as at a breakpoint.
	roles["breakpoint"] = func() {
		ctx, cancel := poll.Within(context.Background(), 4*time.Second)
		defer cancel()
		err := exec.Command("sh", "-c", fmt.Sprintf("kill -STOP %[1]d; sleep 5; kill -CONT %[1]d", os.Getpid())).Run()
		deadline, _ := ctx.Deadline()
		fmt.Println(err, poll.Pause(ctx, 10*time.Millisecond), time.Now().Before(deadline))
	}
}

func TestStoppedTimeCountsAgainstNoDeadline(t *testing.T) {
	takeTurn(t)
	cmd := command(t, must(os.Executable()))
	cmd.Env = append(os.Environ(), roleVariable+"=breakpoint")
	NewWithT(t).Expect(cmd.Output()).To(BeEquivalentTo("<nil> <nil> true\n"))
}
