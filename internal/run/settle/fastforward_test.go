package settle

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/internal/base/testclock"
)

// However long a reconcile takes, a poll fires as often as its period fits into the time.
func TestReconcilesTakeNoTimeOnTheLine(t *testing.T) {
	for period, want := range map[time.Duration]int{10 * time.Second: 720, time.Nanosecond: maxTinySteps} {
		const d = 2 * time.Hour
		line, fired := timeLine{shortest: d / maxTinySteps}, 0
		for left := period; ; left = period - time.Second { // a second has passed since the timer was set
			_, at := line.next([]timer{{id: timerID{due: testclock.Instant(fired)}, left: left, delay: period}})
			if at > d {
				break
			}
			line.now, fired = at, fired+1
		}
		NewWithT(t).Expect(fired).To(Equal(want), "%s", period)
	}
}
