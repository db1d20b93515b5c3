package filelock

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/gofrs/flock"
	. "github.com/onsi/gomega"
)

func TestASilentHolderIsPassedOver(t *testing.T) {
	g, path := NewWithT(t), filepath.Join(t.TempDir(), "lock")
	suspended := flock.New(path) // it holds the lock, and has no heartbeat
	g.Expect(suspended.Lock()).To(Succeed())
	g.Expect(acquire(t.Context(), []string{path}, func() {}, time.Millisecond)).Error().To(MatchError(ErrStalled))

	release, err := Acquire(t.Context(), []string{path}, func() { _ = suspended.Close() })
	g.Expect(err).To(Succeed())
	g.Expect(Taken(path)).To(BeTrue())
	beat := func() time.Time {
		info, _ := os.Stat(path)
		return info.ModTime()
	}
	g.Eventually(beat, time.Minute).ShouldNot(Equal(beat()), "a running holder shows that it runs")
	release()
	g.Expect(Taken(path)).To(BeFalse())
}
