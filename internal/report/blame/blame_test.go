package blame

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

func open(t *testing.T, name string) *Owner {
	o, _ := Open(new(int), Test{Name: name})
	t.Cleanup(o.Close)
	return o
}

func logOf(t *testing.T, o *Owner, parent *Log) *Log {
	l := NewLog(WithOwner(t.Context(), o), parent)
	t.Cleanup(func() { _, _ = l.Claim(), l.Close() })
	return l
}

func TestAnOperatorsFailureGoesToItsTestAndItsSubtests(t *testing.T) {
	g := NewWithT(t)
	guilty, sub, lookalike := open(t, "TestA"), open(t, "TestA/sub"), open(t, "TestAB")
	cluster := logOf(t, nil, nil)
	operator := logOf(t, guilty, cluster)
	sub.Subscribe(cluster)
	lookalike.Subscribe(cluster)

	operator.Add(errors.New("first"))
	g.Expect(lookalike.Collect(cluster)).To(Succeed())
	g.Expect(sub.Collect(cluster)).To(MatchError("first"))
	operator.Add(errors.New("second"))
	g.Expect(guilty.Collect(operator)).To(MatchError("second"))
}

func TestEveryParallelUserHearsOfADeadServerOnce(t *testing.T) {
	g := NewWithT(t)
	a, b, later := open(t, "TestA"), open(t, "TestB"), open(t, "TestC")
	cluster := logOf(t, nil, nil)
	a.Subscribe(cluster)
	b.Subscribe(cluster)
	cluster.Add(errors.New("died"))
	g.Expect(a.Collect(cluster)).To(MatchError("died"))
	g.Expect(a.Collect(cluster)).To(Succeed())
	later.Subscribe(cluster)
	g.Expect(b.Collect(cluster)).To(MatchError("died"))
	g.Expect(later.Collect(cluster)).To(Succeed())
}

func TestGuardLeavesEarlierFailuresToTheirOwner(t *testing.T) {
	g, suite := NewWithT(t), open(t, "")
	owned, unowned := logOf(t, suite, nil), logOf(t, nil, nil)
	owned.Add(errors.New("between specs"))
	unowned.Add(errors.New("nobody's"))
	guard, _ := Open(GuardKey{}, Test{Serial: true})
	defer guard.Close()
	owned.Add(errors.New("in the spec"))
	g.Expect(guard.CollectAll()).To(MatchError("in the spec\nnobody's"))
	g.Expect(suite.Collect(owned)).To(MatchError("between specs"))
}

func TestFailuresPastTheLimitAreNotShownAsRepeats(t *testing.T) {
	g, l := NewWithT(t), logOf(t, nil, nil)
	for i := range maxEntries + 2 {
		l.Add(fmt.Errorf("failure %d", i+1))
	}
	l.Add(errors.New("failure 1"))
	g.Expect(l.Claim()).To(MatchError(And(
		HavePrefix("failure 1\n(2 times)\n"), HaveSuffix("failure 50\n"+errTooMany.Error()+"\n(2 times)"))))
}

func TestNothingGrowsForEver(t *testing.T) {
	g, o := NewWithT(t), open(t, "TestA")
	before, cluster := len(registry.logs), NewLog(t.Context(), nil)
	for i := range 1000 {
		operator := NewLog(WithOwner(t.Context(), o), cluster)
		operator.Add(errors.New("boom"))
		cluster.Add(fmt.Errorf("failure %d", i))
		g.Expect(operator.Close()).To(Succeed())
		g.Expect(o.Collect(operator)).To(MatchError("boom"))
		g.Expect(cluster.Claim()).To(HaveOccurred())
	}
	g.Expect(cluster.children).To(BeEmpty())
	g.Expect(cluster.entries).To(HaveLen(maxEntries))
	g.Expect(cluster.Close()).To(Succeed())
	g.Expect(registry.logs).To(HaveLen(before))
}

// Among serial tests, each failure is reported exactly once, whoever owns or uses what.
func TestEachFailureIsReportedOnce(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		owners := []*Owner{nil}
		for _, name := range []string{"A", "A/b", "C"} {
			o, _ := Open(new(int), Test{Name: name, Serial: true})
			owners = append(owners, o)
		}
		var logs []*Log
		for i := range 4 {
			var parent *Log
			if i > 0 {
				parent = logs[0]
			}
			logs = append(logs, NewLog(WithOwner(t.Context(), owners[random.IntN(4)]), parent))
		}
		var reports []error
		failures := 0
		for range 40 {
			switch o, l := owners[1+random.IntN(3)], logs[random.IntN(4)]; random.IntN(3) {
			case 0:
				failures++
				l.Add(fmt.Errorf("<%d>", failures))
			case 1:
				o.Subscribe(logs[0])
			default:
				reports = append(reports, o.Collect(l))
			}
		}
		for i := 3; i >= 0; i-- {
			reports = append(reports, logs[i].Close())
			if logs[i].owner != nil {
				reports = append(reports, logs[i].owner.Collect(logs[i]))
			}
		}
		for n := 1; n <= failures; n++ {
			if times := strings.Count(fmt.Sprint(errors.Join(reports...)), fmt.Sprintf("<%d>", n)); times != 1 {
				t.Fatalf("seed %d: failure %d was reported %d times", seed, n, times)
			}
		}
		for _, o := range owners[1:] {
			o.Close()
		}
	}
}
