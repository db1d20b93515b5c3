// Package bench measures steadyenv against what a user would do instead, in the same run, and
// fails where a ratio has got worse. Run it with `make bench`.
package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/testkit"
)

// pairs is how many measurements each median is of.
const pairs = 5

var (
	ctx     = logr.NewContext(context.Background(), logr.Discard())
	sandbox string
	results []string
)

func TestMain(m *testing.M) {
	logf.SetLogger(logr.Discard())
	if text := os.Getenv(roleVariable); text != "" {
		playSuite(text)
		return
	}
	sandbox = must(testkit.Sandbox())
	code := m.Run()
	for _, line := range results {
		fmt.Println(line)
	}
	check(os.RemoveAll(sandbox))
	os.Exit(code)
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func timed(fn func()) float64 {
	began := time.Now()
	fn()
	return time.Since(began).Seconds()
}

// series are the measurements of one thing.
type series []float64

func (s *series) add(value float64) { *s = append(*s, value) }

func (s series) median() float64 { return slices.Sorted(slices.Values(s))[len(s)/2] }

func assets() string { return filepath.Dir(must(testkit.Binaries(ctx)).APIServer.Path) }

func stock(paths ...string) *envtest.Environment {
	return &envtest.Environment{BinaryAssetsDirectory: assets(), CRDDirectoryPaths: paths, ErrorIfCRDPathMissing: true}
}

// started returns a cluster that stops with the benchmark.
func started(b *testing.B, cfg cluster.Config) *cluster.Cluster {
	c := must(cluster.Start(ctx, cfg))
	b.Cleanup(func() { check(c.Stop(ctx)) })
	return c
}

// memory returns the resident megabytes of the running servers, once they are idle.
func memory(binary string) (mb float64) {
	time.Sleep(2 * time.Second)
	for _, p := range must(testkit.Processes(sandbox+"/", binary)) {
		mb += float64(p.RSS) / 1e6
	}
	return mb
}

func heapMegabytes() float64 {
	runtime.GC()
	runtime.GC() // which empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / 1e6
}
