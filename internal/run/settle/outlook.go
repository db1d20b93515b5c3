package settle

import (
	"context"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/control/running"
)

// Outlook says when settled operators will next wake by a timer of their own.
type Outlook struct {
	// Seen is false if an operator's timers are hidden, as those of a binary without the agent are.
	Seen bool
	// MovesNow is set if a FastForward moves time.Now for every operator, as it does for a binary with the agent.
	MovesNow bool
	// Wakes is set if a timer is pending, and In is the time until the earliest. A retry's back-off does not count.
	Wakes bool
	In    time.Duration
}

// NextWake returns the outlook of the clusters' operators. A [FastForward] by its In fires that timer.
func NextWake(_ context.Context, clusters []*running.Cluster) (Outlook, error) {
	s := newOnlooker(clusters, history.Operator)
	outlook := Outlook{Seen: true, MovesNow: true}
	for _, m := range s.view() {
		outlook.Seen, outlook.MovesNow = outlook.Seen && m.Memory != nil, outlook.MovesNow && m.Memory != nil && m.Outside != nil
	}
	if next, at := new(timeLine).next(s.timers()); next != nil {
		outlook.Wakes, outlook.In = true, at
	}
	return outlook, nil
}
