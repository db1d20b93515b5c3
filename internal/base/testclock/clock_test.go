package testclock

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
)

func TestTimersFireInOrderAndEndWithTheirOperator(t *testing.T) {
	for seed := range uint64(20) {
		g, c := NewWithT(t), New()
		life, end := context.WithCancel(t.Context())
		view := c.For(life, func(f func()) { f() })
		var fired, want []int
		for _, hours := range rand.New(rand.NewPCG(seed, 0)).Perm(10) {
			timer := view.AfterFunc(time.Duration(hours+1)*time.Hour, func() { fired = append(fired, hours) })
			if hours%3 == 0 {
				g.Expect(timer.Stop()).To(BeTrue())
			} else {
				want = append(want, hours)
			}
		}
		c.SetSkipped(-time.Hour) // as a Reset does; timers keep the time that they have left
		for len(c.Pending()) > 0 {
			next := slices.MinFunc(c.Pending(), func(a, b Pending) int { return cmp.Compare(a.Due, b.Due) })
			c.Skip(c.Until(next.Due))
			next.Fire()
		}
		g.Expect(fired).To(Equal(slices.Sorted(slices.Values(want))))
		g.Expect(c.Skipped().Round(time.Hour)).To(Equal(8 * time.Hour))

		view.NewTicker(time.Hour)
		end()
		g.Eventually(c.Pending, time.Minute).Should(BeEmpty())
	}
}

func TestTickWithoutAPeriodIsNilAsOnTheRealClock(t *testing.T) {
	NewWithT(t).Expect(New().For(t.Context(), nil).Tick(0)).To(BeNil())
}
