package agent

import (
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/audit"
	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/run/settle"
	"github.com/steadyenv/steadyenv/internal/search/report"
	"github.com/steadyenv/steadyenv/operator"
)

const day = 24 * time.Hour

func (s *stage) skip(d time.Duration) {
	s.Expect(operator.FastForward(s.ctx, d, s.cluster)).To(Succeed())
}

// lead returns how far the toy's time.Now is ahead, in whole days.
func (s *stage) lead() time.Duration {
	now, err := time.Parse(time.RFC3339, s.ask("tells the date", ""))
	s.Expect(err).To(Succeed())
	return time.Until(now).Round(day)
}

func TestObjectsAgeOnTheOperatorsClock(t *testing.T) {
	for name, cmd := range variants {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStage(t, cmd)
			s.create(request("old", "expires", ""))
			lingering := request("lingering", "lingers", "")
			lingering.Finalizers = []string{"example.com/linger"}
			s.create(lingering)
			s.skip(20 * day)
			s.create(request("new", "expires", ""))
			s.Expect(s.cluster.Client().Delete(s.ctx, lingering)).To(Succeed())
			exist := func() []bool { return []bool{s.exists("lingering"), s.exists("old"), s.exists("new")} }
			s.skip(day - time.Hour)
			s.Expect(exist()).To(Equal([]bool{true, true, true}))
			s.Expect(s.toy.Restart(s.ctx)).To(Succeed())
			s.skip(2 * time.Hour)
			s.Expect(exist()).To(Equal([]bool{false, true, true}))
			s.skip(28 * day)
			s.Expect(exist()).To(Equal([]bool{false, false, true}))
			s.skip(day)
			s.Expect(exist()).To(Equal([]bool{false, false, false}))
		})
	}
}

func TestFastForwardFiresEachTimerOnce(t *testing.T) {
	t.Parallel()
	s := newStage(t, operator.Command{})
	clusters, err := running.All([]*cluster.Cluster{s.cluster})
	s.Expect(err).To(Succeed())
	s.Expect(s.settle()).To(Succeed())
	s.Expect(settle.NextWake(s.ctx, clusters)).To(Equal(settle.Outlook{Seen: true, MovesNow: true}), "the libraries' timers do not count")

	s.create(request("ticker", "ticks", ""))
	s.skip(30 * time.Minute)
	s.create(request("poll", "requeues", ""))
	s.skip(8*time.Hour + 10*time.Minute) // less than the informer's resync
	s.Expect([]string{s.outcome("ticker"), s.outcome("poll")}).To(Equal([]string{"8", "9"}))

	outlook, err := settle.NextWake(s.ctx, clusters)
	s.Expect(err).To(Succeed())
	s.Expect(outlook.In.Round(10 * time.Minute)).To(Equal(20 * time.Minute))
	rounds := 0
	s.Expect(settle.Requeue(s.ctx, clusters, settle.Options{}, func() bool { rounds++; return rounds == 1 })).To(Succeed())
	s.Expect([]string{s.outcome("ticker"), s.outcome("poll")}).To(Equal([]string{"9", "10"}))
	isNoTick := func(r *history.Record) bool {
		return r.Mark == nil || r.Mark.Kind != history.TimerFired || !strings.Contains(r.Mark.Text, "habits.go")
	}
	s.Expect(slices.DeleteFunc(s.records(), isNoTick)).To(HaveLen(9), "a search tells a poll from a loop by these")
}

func TestFastForwardLeavesALongSleepToItsTime(t *testing.T) {
	t.Parallel()
	s := newStage(t, operator.Command{})
	s.create(request("a", "sleeps for long", ""))
	s.skip(6 * time.Minute)
	s.Expect(s.outcome("a")).To(BeEmpty())
	s.skip(6 * time.Minute)
	s.Expect(s.outcome("a")).To(Equal("done"))
}

func TestALeaderLivesThroughYears(t *testing.T) {
	t.Parallel()
	s := newStage(t, operator.Command{Args: []string{"--elect"}})
	pid := s.toy.PID()
	for range 24 {
		s.skip(30 * day)
	}
	s.Expect(s.lead()).To(Equal(720 * day))
	s.Expect(s.toy.PID()).To(Equal(pid))
	s.Expect(s.toy.Restart(s.ctx)).To(Succeed(), "with new connections")
	s.Expect(s.lead()).To(Equal(720 * day))
	s.Expect(cluster.Rewind(s.ctx, s.cluster)).To(Succeed())
	s.Expect(s.lead()).To(BeZero())
}

func TestAuditGivesAPollAllItsTurns(t *testing.T) {
	t.Parallel()
	g := NewWithT(t)
	r, err := audit.Run(t.Context(), framework.Take(t, pool), audit.Config{
		Command: operator.Command{Package: toyPackage}, Objects: []client.Object{request("poller", "repairs after many polls", "")},
		Replay: "ConfigMap poller: delete secrets default/poller",
	})
	g.Expect(err).To(Succeed())
	g.Expect(r).To(And(HaveField("Trials", 1), HaveField("Findings", BeEmpty()), HaveField("Unconfirmed", BeEmpty())), r.Terminal())
}

func TestAuditLetsAReconcileWaitForPodsThatItHolds(t *testing.T) {
	t.Parallel()
	g := NewWithT(t)
	r, err := audit.Run(report.WithPages(t.Context(), t.TempDir()), framework.Take(t, pool), audit.Config{
		Command: operator.Command{Package: toyPackage}, Objects: []client.Object{request("waiter", "polls for its pod", "")},
		Replay: "ConfigMap waiter: hold its first pods", Timeout: 100 * time.Second,
	})
	g.Expect(err).To(Succeed())
	g.Expect(r).To(And(HaveField("Trials", 1), HaveField("Findings", BeEmpty()), HaveField("Notes", BeEmpty())), r.Terminal())
}

func TestAuditTakesAResyncWithinTheHourForAPoll(t *testing.T) {
	for period, findings := range map[string]int{"30m": 0, "10h": 1} {
		t.Run(period, func(t *testing.T) {
			t.Parallel()
			g := NewWithT(t)
			r, err := audit.Run(report.WithPages(t.Context(), t.TempDir()), framework.Take(t, pool), audit.Config{
				Command: operator.Command{Package: toyPackage, Args: []string{"--resync=" + period}}, Objects: []client.Object{request("plain", "", "")},
				Replay: "ConfigMap plain: delete secrets default/plain",
			})
			g.Expect(err).To(Succeed())
			g.Expect(r).To(And(HaveField("Trials", 1), HaveField("Findings", HaveLen(findings)), HaveField("Unconfirmed", BeEmpty())), r.Terminal())
		})
	}
}

func TestAuditLooksPastTheLocksOfAnUnmarkedElection(t *testing.T) {
	t.Parallel()
	g := NewWithT(t)
	r, err := audit.Run(report.WithPages(t.Context(), t.TempDir()), framework.Take(t, pool), audit.Config{
		Command: operator.Command{Package: toyPackage, Args: []string{"--old-lock"}}, Objects: []client.Object{request("plain", "", "")},
		Replay: "ConfigMap plain: rest",
	})
	g.Expect(err).To(Succeed())
	g.Expect(r).To(And(HaveField("Trials", 1), HaveField("Findings", BeEmpty()), HaveField("ByChance", BeEmpty())), r.Terminal())
}

func TestAuditDoesNotWaitAnHourForAFailedWriteToBeMadeUpFor(t *testing.T) {
	t.Parallel()
	g := NewWithT(t)
	r, err := audit.Run(report.WithPages(t.Context(), t.TempDir()), framework.Take(t, pool), audit.Config{
		Command: operator.Command{Package: toyPackage}, Objects: []client.Object{request("hourly", "tries once an hour", "")},
		Replay: "ConfigMap hourly: race: fail create secrets default/hourly",
	})
	g.Expect(err).To(Succeed())
	g.Expect(r.Findings).To(ConsistOf(HaveField("Headline", "A Secret is missing after a failed write")), r.Terminal())
}
