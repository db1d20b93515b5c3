package agent

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/internal/testkit"
	"github.com/steadyenv/steadyenv/operator"
)

func TestSettleIsNeverEarly(t *testing.T) {
	for name, cmd := range variants {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStage(t, cmd)
			for range testkit.Volume(50, 10000) {
				s.Expect(s.ask("", "")).To(Equal("done"))
			}
			for _, habit := range []string{
				"starts a loop", "sleeps", "sleeps for long", "polls in a reconcile",
				"sleeps in a goroutine", "debounces", "computes in a goroutine", "fails at first",
			} {
				for range testkit.Volume(3, 300) {
					s.Expect(s.ask(habit, "")).To(Equal("done"), habit)
				}
			}
		})
	}
}

func TestSettleWaitsForAnOutsideCall(t *testing.T) {
	t.Parallel()
	slow := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(300 * time.Millisecond)
		fmt.Fprint(w, "answered")
	}))
	defer slow.Close()
	s := newStage(t, operator.Command{})
	s.Expect(s.ask("calls", slow.URL)).To(Equal("answered"))
}

func TestSettleDoesNotWaitForAWatchThatWasMeantToEnd(t *testing.T) {
	t.Parallel()
	s := newStage(t, operator.Command{})
	ctx, cancel := context.WithTimeout(s.ctx, 45*time.Second) // an informer gets a minute to come back
	defer cancel()
	s.ctx = ctx
	s.Expect(s.ask("watches once", "")).To(Equal("done"))
	s.Expect(s.ask("stops its informer", "")).To(Equal("done"))
}

func TestSettleFollowsFaults(t *testing.T) {
	t.Parallel()
	s := newStage(t, operator.Command{})
	s.Expect(s.settle()).To(Succeed())

	hold, err := s.toy.Inject(fault.HoldEvents{})
	s.Expect(err).To(Succeed())
	s.create(request("held", "", ""))
	s.Expect(s.settle()).To(MatchError(operator.ErrHeld))
	s.Expect(s.outcome("held")).To(BeEmpty())
	s.Expect(hold.Remove(s.ctx)).To(Succeed())
	s.Expect(s.settle()).To(Succeed())
	s.Expect(s.outcome("held")).To(Equal("done"))

	_, err = s.toy.Inject(fault.ExpireWatch{})
	s.Expect(err).To(Succeed())
	s.Expect(s.ask("", "")).To(Equal("done"), "after its informer's back-off")
}

func TestSettleWaitsOutTheLeaseOfAKilledLeader(t *testing.T) {
	t.Parallel()
	s := newStage(t, operator.Command{Args: []string{"--elect"}})
	s.Expect(s.ask("", "")).To(Equal("done"))
	s.toy.Kill()
	s.Expect(s.toy.Restart(s.ctx)).To(Succeed())
	s.Expect(s.ask("", "")).To(Equal("done"))

	second := s.start(t, operator.Command{Args: []string{"--elect"}})
	s.Expect(s.ask("", "")).To(Equal("done"))
	s.Expect(second.Writes()).To(BeEmpty(), "a leader that lives keeps its lease")

	s.toy.Kill()
	s.Expect(s.ask("", "")).To(Equal("done"))
	s.Expect(s.toy.Restart(s.ctx)).To(Succeed())
	written := len(s.toy.Writes())
	s.skip(day)
	s.Expect(s.ask("", "")).To(Equal("done"))
	s.Expect(s.toy.Writes()).To(HaveLen(written), "also through a jump")
}

// Neither test settles, so the agent alone can shorten these waits.
func TestAClientsRateLimitDoesNotApply(t *testing.T) {
	t.Parallel()
	s := newStage(t, operator.Command{Args: []string{"--qps=0.0001"}})
	s.create(request("limited", "", ""))
	s.Eventually(s.outcome, time.Minute).WithArguments("limited").Should(Equal("done"))
}

func TestThePauseAfterARefusedDialIsSkipped(t *testing.T) {
	t.Parallel()
	s := newStage(t, operator.Command{})
	s.create(request("redialling", "redials", ":1")) // the address of a pod that has none yet
	s.Eventually(s.outcome, time.Minute).WithArguments("redialling").ShouldNot(BeEmpty())
	s.Expect(s.outcome("redialling")).To(Equal("true"))
}

// The reconcile's deadline lies beyond that of Settle.
func TestTheWaitForAConnectionThatTheFenceRefusesIsSkipped(t *testing.T) {
	t.Parallel()
	s := newStage(t, operator.Command{})
	s.Expect(s.ask("waits for a connection", ":1")).To(Equal(context.DeadlineExceeded.Error()))

	s.create(request("endless", "waits for ever for a connection", ":1"))
	s.Expect(s.settle()).To(SatisfyAll(MatchError(ContainSubstring("hangs")), Not(MatchError(context.DeadlineExceeded))))
	s.toy.Kill()
}

func TestAPauseBeforeReadinessIsSkipped(t *testing.T) {
	t.Parallel()
	s := newStage(t, operator.Command{Args: []string{"--warm-up=9s"}})
	s.Expect(s.ask("", "")).To(Equal("done"))
}
