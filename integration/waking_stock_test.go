package integration

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gcustom"

	"github.com/steadyenv/steadyenv/framework/gomegaenv"
)

// counter returns 1, 2, 3 and so on.
func counter() func() int {
	n := 0
	return func() int {
		n++
		return n
	}
}

// neverRight fails for a reason of its own, unless its context has ended.
func neverRight(g Gomega, ctx context.Context) {
	g.Expect(ctx.Err()).To(Succeed())
	g.Expect("the real reason").To(BeEmpty())
}

// eventuallyCases each return their verdict. want is in the failure's message, or empty for a case that passes.
var eventuallyCases = map[string]struct {
	want string
	run  func(context.Context, Gomega) bool
}{
	"a value": {"to equal", func(_ context.Context, g Gomega) bool { return g.Eventually(1, "20ms").Should(Equal(2)) }},
	"a description": {"why 7", func(_ context.Context, g Gomega) bool {
		return g.Eventually(func() int { return 1 }, 0.3, 1).Should(Equal(2), "why %d", 7)
	}},
	"a negation that fails": {"not to equal", func(_ context.Context, g Gomega) bool {
		return g.Eventually(func() int { return 1 }).Within(300 * time.Millisecond).ShouldNot(Equal(1))
	}},
	"a negation that passes": {"", func(_ context.Context, g Gomega) bool {
		return g.Eventually(counter()).ShouldNot(BeNumerically("<", 5))
	}},
	"an offset": {"Timed out", func(_ context.Context, g Gomega) bool {
		return g.EventuallyWithOffset(1, func() bool { return false }, "20ms").Should(BeTrue())
	}},
	"a bad interval": {"not a valid parsable duration", func(_ context.Context, g Gomega) bool {
		// Gomega counts on the frame of its package-level Eventually here.
		return func() AsyncAssertion { return g.Eventually(func() bool { return false }, "soon") }().Should(BeTrue())
	}},
	"a bad function": {"invalid signature", func(_ context.Context, g Gomega) bool { return g.Eventually(func() {}).Should(Succeed()) }},
	"an error after a value": {"At one point", func(_ context.Context, g Gomega) bool {
		next := counter()
		return g.Eventually(func() (int, error) {
			if next() > 1 {
				return 0, errors.New("gone")
			}
			return 1, nil
		}, "1s").Should(Equal(2))
	}},
	"the reason at a time-out": {"the real reason", func(ctx context.Context, g Gomega) bool {
		return g.Eventually(ctx, neverRight).WithTimeout(time.Second).WithPolling(time.Hour).Should(Succeed())
	}},
	"the reason at a context's deadline": {"the real reason", func(ctx context.Context, g Gomega) bool {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		return g.Eventually(neverRight, ctx).ProbeEvery(time.Hour).Should(Succeed())
	}},
	"the reason at a cancellation": {"the real reason", func(ctx context.Context, g Gomega) bool {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		return g.Eventually(func(g Gomega, ctx context.Context) int {
			defer cancel()
			neverRight(g, ctx)
			return 0
		}).WithContext(ctx).WithPolling(time.Hour).Should(BeZero())
	}},
	"true only after the time-out": {"Timed out", func(_ context.Context, g Gomega) bool {
		began := time.Now()
		return g.Eventually(func() bool { return time.Since(began) > 2*time.Second }, time.Second, time.Minute).Should(BeTrue())
	}},
	"true only after the default time-out": {"Timed out", func(ctx context.Context, g Gomega) bool {
		g.SetDefaultEventuallyTimeout(time.Second)
		g.EnforceDefaultTimeoutsWhenUsingContexts()
		began := time.Now()
		return g.Eventually(ctx, func() bool { return time.Since(began) > 2*time.Second }).WithPolling(time.Minute).Should(BeTrue())
	}},
	"true only at Gomega's own second poll": {"", func(_ context.Context, g Gomega) bool {
		began := time.Now()
		return g.Eventually(func() bool { return time.Since(began) >= 4*time.Second }, "7.5s", "4s").Should(BeTrue())
	}},
	"TryAgainAfter in place of the interval": {"", func(_ context.Context, g Gomega) bool {
		next := counter()
		return g.Eventually(func() error {
			if next() < 30 {
				return fmt.Errorf("wrapped: %w", TryAgainAfter(time.Millisecond))
			}
			return nil
		}, time.Minute, time.Hour).Should(Succeed())
	}},
	"TryAgainAfter from a matcher": {"", func(_ context.Context, g Gomega) bool {
		return g.Eventually(counter(), time.Minute, time.Hour).Should(gcustom.MakeMatcher(func(n int) (bool, error) {
			if n < 30 {
				return false, TryAgainAfter(time.Millisecond)
			}
			return true, nil
		}))
	}},
	"a long TryAgainAfter": {"told to try again", func(_ context.Context, g Gomega) bool {
		next := counter()
		return g.Eventually(func(Gomega) {
			if next() == 1 {
				TryAgainAfter(time.Hour).Now()
			}
		}, "300ms").Should(Succeed())
	}},
	"StopTrying": {"enough", func(_ context.Context, g Gomega) bool {
		next := counter()
		return g.Eventually(func() int {
			if next() > 2 {
				StopTrying("enough").Now()
			}
			return 0
		}).Should(Equal(1))
	}},
	"passing repeatedly": {"", func(_ context.Context, g Gomega) bool {
		return g.Eventually(counter()).MustPassRepeatedly(3).Should(BeNumerically(">", 2))
	}},
	"passing repeatedly takes its pauses": {"succeeded on its most recent", func(_ context.Context, g Gomega) bool {
		return g.Eventually(func() bool { return true }, "300ms", time.Hour).MustPassRepeatedly(2).Should(BeTrue())
	}},
	"a panic": {"boom", func(_ context.Context, g Gomega) bool {
		return g.Expect(func() { g.Eventually(func() int { panic("boom") }).Should(BeZero()) }).NotTo(Panic())
	}},
}

var elapsedOrAddress = regexp.MustCompile(`after [\d.]+s|0x[0-9a-f]+`)

// The cluster is idle, so that the waking one has only its own timers to go by.
func TestWakingEventuallyGivesGomegasVerdicts(t *testing.T) {
	_, ctx, c := borrow(t, plainPool)
	type outcome struct {
		name, stock, waking string
	}
	outcomes := make(chan outcome)
	for name, test := range eventuallyCases {
		go func() { // they mostly sleep, so they do not each take one of go test's slots
			var results []string
			for _, wakes := range []bool{false, true} {
				failures := ""
				g := NewGomega(func(message string, skip ...int) {
					_, file, line, _ := runtime.Caller(skip[0] + 1)
					failures += fmt.Sprintf("%s:%d: %s\n", file, line, elapsedOrAddress.ReplaceAllString(message, ""))
				})
				g.SetDefaultEventuallyTimeout(time.Minute)
				if wakes {
					g = gomegaenv.Wrap(t, g, c)
				}
				passed := test.run(ctx, g)
				results = append(results, fmt.Sprint(passed, " ", failures))
			}
			outcomes <- outcome{name, results[0], results[1]}
		}()
	}
	for range eventuallyCases {
		o := <-outcomes
		want := Equal("true ")
		if text := eventuallyCases[o.name].want; text != "" {
			want = And(HavePrefix("false "), ContainSubstring(text))
		}
		if ok, _ := want.Match(o.stock); !ok || o.waking != o.stock {
			t.Errorf("%s\nstock:  %s\nwaking: %s", o.name, o.stock, o.waking)
		}
	}
}

// Each poll makes a write. Without that to wake it, the pause is soon longer than the time-out.
func TestEveryKindOfFailedPollWakes(t *testing.T) {
	g, _, c := borrow(t, plainPool)
	waking, next := gomegaenv.Wrap(t, g, c), counter()
	done := func() bool {
		n := next()
		g.Expect(createAside(c, account(fmt.Sprint("poll-", n)))).To(Succeed())
		return n%12 == 0
	}
	waking.SetDefaultEventuallyPollingInterval(time.Hour)
	waking.Eventually(done).Should(BeTrue())
	waking.Eventually(done).NotTo(BeFalse())
	waking.Eventually(func() (int, bool) { return 0, !done() }).Should(BeZero())
	waking.Eventually(func(g Gomega) { g.Expect(done()).To(BeTrue()) }).Should(Succeed())
	waking.Eventually(func(g Gomega) bool { return g.Expect(done()).To(BeTrue()) }).Should(BeTrue())
	waking.Eventually(func() any { return map[bool]any{true: true, false: "no bool"}[done()] }).Should(BeTrue())
}

// Each poll makes a write, so that one would always be under way when the time is up.
func TestWakingEventuallyKeepsItsReasonOnABusyCluster(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	var message string
	waking, next := gomegaenv.Wrap(t, NewGomega(func(m string, _ ...int) { message = m }), c), counter()
	limited, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	waking.Eventually(limited, func(inner Gomega, polling context.Context) {
		g.Expect(createAside(c, account(fmt.Sprint("busy-", next())))).To(Succeed())
		select { // a slow request
		case <-polling.Done():
		case <-time.After(500 * time.Millisecond):
		}
		neverRight(inner, polling)
	}).WithPolling(time.Hour).Should(Succeed())
	g.Expect(message).To(ContainSubstring("the real reason"))
}

func TestWrapRefusesAGomegaThatItCannotWake(t *testing.T) {
	g, _, c := borrow(t, plainPool)
	test := newFakeT(t, "foreign")
	test.run(func() { gomegaenv.Wrap(test, struct{ Gomega }{g}, c) })
	g.Expect(test.end()).To(ConsistOf(ContainSubstring("is not Gomega's own")))
}
