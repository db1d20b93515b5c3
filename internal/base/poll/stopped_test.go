package poll

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/onsi/gomega"
)

func TestOnlyALongGapCountsAsAStop(t *testing.T) {
	g, s, start := gomega.NewWithT(t), stops{}, time.Now()
	at := func(seconds time.Duration) func() time.Time {
		return func() time.Time { return start.Add(seconds * time.Second) }
	}
	g.Expect(s.since(start, at(0))).To(gomega.BeZero())
	g.Expect(s.since(start, at(1))).To(gomega.Equal(time.Second))
	g.Expect(s.since(start, at(91))).To(gomega.Equal(time.Second))
	g.Expect(s.since(start, at(93))).To(gomega.Equal(3 * time.Second))
	g.Expect(s.since(at(50)(), at(93))).To(gomega.Equal(2 * time.Second))
	g.Expect(s.since(at(92)(), at(93))).To(gomega.Equal(time.Second))
}

func TestWithinEndsAsATimeoutDoes(t *testing.T) {
	g := gomega.NewWithT(t)
	ctx, cancel := Within(t.Context(), time.Millisecond)
	defer cancel()
	g.Expect(Receive(ctx, nil)).To(gomega.And(gomega.MatchError(context.DeadlineExceeded), gomega.MatchError(gomega.ContainSubstring("not done after 1ms"))))
	g.Expect(ctx.Err()).To(gomega.Equal(context.DeadlineExceeded))

	ctx, cancel = Within(t.Context(), time.Hour)
	cancel()
	g.Expect(errors.Is(ctx.Err(), context.Canceled)).To(gomega.BeTrue())
}
