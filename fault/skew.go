package fault

import (
	"cmp"
	"errors"
	"hash/fnv"
	"math/rand/v2"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/tap"
)

// Skew delays every watch event by a random amount, and keeps the order within
// each watch. Events of different resources then overtake each other, as they
// may in any cluster.
//
// A seed repeats the delays, not the whole schedule: the n-th event of a
// resource always gets the same delay, but goroutines and the server keep
// their own timing.
type Skew struct {
	// Seed decides the delays. The same seed repeats them.
	Seed int64
	Max  time.Duration // the longest delay; 200 ms by default
}

func (f Skew) rule(i *tap.Injection) (tap.Rule, error) {
	if f.Max < 0 {
		return tap.Rule{}, errors.New("the longest delay is negative")
	}
	delay := f.delays()
	return tap.Rule{OnEvent: func(x *tap.Exchange, e *tap.Event) {
		e.Delay(i, delay(x.Resource))
		i.Count(x)
	}}, nil
}

// delays draws from a source of its own for each resource, so that one's
// delays do not depend on how many events the others have had.
func (f Skew) delays() func(resource string) time.Duration {
	sources := map[string]*rand.Rand{}
	return func(resource string) time.Duration {
		if sources[resource] == nil {
			name := fnv.New64a()
			name.Write([]byte(resource))
			sources[resource] = rand.New(rand.NewPCG(uint64(f.Seed), name.Sum64()))
		}
		return time.Duration(sources[resource].Int64N(int64(cmp.Or(f.Max, 200*time.Millisecond))))
	}
}
