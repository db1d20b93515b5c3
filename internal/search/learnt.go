package search

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/search/compare"
)

// learnt is what all labs of a search have found out about the operator. It is safe for concurrent use.
type learnt struct {
	*compare.Knowledge
	// epoch counts the discoveries after which earlier runs would have gone or been judged otherwise.
	epoch atomic.Int64
	// absorbed counts the runs from which chance has been learnt.
	absorbed atomic.Int64
	// healsLate is set once an error of the operator's has taken long to go away.
	healsLate atomic.Bool

	mu          sync.Mutex
	slowestStep time.Duration
	// waits is true for those after which the operator has gone on.
	waits map[realWait]bool
	first *Baseline
	// baselines has the names of all.
	baselines map[string]bool
	// writers has the other operators that have tried each write, and nil for the one under test.
	writers map[attempt]map[*history.Actor]bool
}

func newLearnt(masks []compare.Mask) *learnt {
	return &learnt{Knowledge: compare.NewKnowledge(masks), waits: map[realWait]bool{}, baselines: map[string]bool{}, writers: map[attempt]map[*history.Actor]bool{}}
}

// Names returns the generated and drawn names of a run.
func (l *Lab) Names(r *Recording) compare.Names { return l.learnt.Names(r.end()) }

// SlowestStep returns the longest that a step has taken and gone well.
func (l *Lab) SlowestStep() time.Duration {
	l.learnt.mu.Lock()
	defer l.learnt.mu.Unlock()
	return l.learnt.slowestStep
}

// stepLimit is generous, since a step that reaches it is a finding.
func (k *learnt) stepLimit() time.Duration {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.first == nil {
		return 3 * time.Minute
	}
	return min(max(30*time.Second, 10*k.slowestStep), 3*time.Minute+k.slowestStep)
}

func (k *learnt) noteStep(took time.Duration) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.slowestStep = max(k.slowestStep, took)
}

func (k *learnt) isInVain(w realWait) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	fruitful, tried := k.waits[w]
	return tried && !fruitful
}

func (k *learnt) noteWaits(waits []realWait, wentOn bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, w := range waits {
		fruitful, tried := k.waits[w]
		if tried && wentOn && !fruitful {
			k.epoch.Add(1)
		}
		k.waits[w] = fruitful || wentOn
	}
}

func (k *learnt) learnNames(a, b *Recording) {
	if a != nil && b != nil && k.LearnNames(a.end(), b.end()) {
		k.epoch.Add(1)
	}
}

func (k *learnt) firstBaseline() *Baseline {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.first
}

// attempt is a write by one line of code. A binary's has no source.
type attempt struct {
	verb, source string
	history.Object
}

// refuseSecondCopy returns an error once another operator has tried the same write as the one under test.
// It would do the work that a disturbance keeps that one from doing.
func (k *learnt) refuseSecondCopy(r *Recording) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, record := range r.Records {
		w := record.Request
		if w == nil || !w.IsWrite() || isEvent(w.Object) || record.Actor.Role != history.Operator || w.Source == "" && w.Verb != "create" {
			continue
		}
		a, writer := attempt{w.Verb, w.Source, w.Object}, record.Actor
		if w.GenerateName != "" {
			a.Name = w.GenerateName
		}
		if r.ByOperator(record) {
			writer = nil
		}
		if k.writers[a] == nil {
			k.writers[a] = map[*history.Actor]bool{}
		}
		k.writers[a][writer] = true
		for other := range k.writers[a] {
			if other != nil && k.writers[a][nil] {
				return fmt.Errorf("%s is a second copy of the operator, and would make up for each disturbance: both have tried to %s; stop it first, or use a cluster on which it does not run", other.Name, w)
			}
		}
	}
	return nil
}
