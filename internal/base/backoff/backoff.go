// Package backoff repeats a call whose failure can pass, with growing pauses.
package backoff

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// Rule says whether another attempt follows the error of attempt number n, and after how long. usual is the back-off's own pause.
type Rule func(err error, n int, usual time.Duration) (pause time.Duration, again bool)

// Do calls attempt until it succeeds, the rule gives up or ctx ends, and returns the number of attempts.
// The pauses begin at first, and double up to 40 times that.
func Do(ctx context.Context, what string, first time.Duration, rule Rule, attempt func() error) (attempts int, err error) {
	pauses := wait.Backoff{Duration: first, Factor: 2, Jitter: 0.5, Steps: 1 << 30, Cap: 40 * first}
	var last error
	for n := 1; ; n++ {
		if err = attempt(); err == nil {
			return n, nil
		}
		// An attempt that ctx has cut short says less than the one before it.
		if last == nil || ctx.Err() == nil {
			last = err
		}
		pause, again := rule(err, n, pauses.Step())
		if ctx.Err() == nil {
			if !again {
				return n, fmt.Errorf("%s: %w", what, err)
			}
			logs.Info(ctx, "retrying", "request", what, "attempt", n, "in", pause.Round(time.Millisecond), "error", err.Error())
		}
		if err := poll.Pause(ctx, pause); err != nil {
			return n, fmt.Errorf("%s: %w: %w", what, err, last)
		}
	}
}
