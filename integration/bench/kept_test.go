package bench

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/testkit"
	"github.com/steadyenv/steadyenv/operator"
)

// roleVariable makes this binary one run of a suite, which prints its timings.
const roleVariable = "BENCH_SUITE"

// suite is what a new process is to do.
type suite struct {
	Paths []string
	// First is a CRD without its schema, of which an object is created.
	First *crdstate.CRD
	// Changed, if set, is a file with an edited CRD, and ChangedName is that CRD's.
	Changed, ChangedName string
	// Env has it give an Env, which Start fills with the whole CRDs.
	Env, Operator bool
	// Dies has it make a mess and wait to be killed.
	Dies bool
}

func playSuite(text string) {
	var s suite
	check(json.Unmarshal([]byte(text), &s))
	w := workload{paths: s.Paths, first: s.First}
	cfg := w.config()
	if s.Changed != "" {
		cfg = w.configWith(s.ChangedName, crdinstall.Paths(s.Changed))
	}
	if s.Env {
		cfg.Env = &envtest.Environment{}
	}
	if s.Operator {
		cfg.Env, cfg.Controllers = hookedEnv(), common.Controllers
	}
	var c *cluster.Cluster
	start := timed(func() {
		c = must(cluster.Start(ctx, cfg))
		if s.Operator {
			must(operator.Start(ctx, c, operator.Config{Setup: setup}))
		}
		w.create(c.RESTConfig()) // fails if the last holder's is still there
	})
	if s.Dies {
		fill(c, "dirty", 10)
		fmt.Println("resetting")
		check(c.Reset(ctx))
		time.Sleep(time.Hour)
	}
	fmt.Println(start, timed(func() { check(c.Stop(ctx)) }))
}

func (w workload) suite() suite {
	first := w.first.DeepCopy()
	for i := range first.Spec.Versions {
		first.Spec.Versions[i].Schema = nil
	}
	first.Annotations = nil
	return suite{Paths: w.paths, First: first}
}

func (s suite) run(into *runs) {
	cmd := exec.Command(must(os.Executable()))
	cmd.Env, cmd.Stderr = append(cmd.Environ(), roleVariable+"="+string(must(json.Marshal(s))), "STEADYENV_KEEP=10m"), os.Stderr
	out := must(cmd.StdoutPipe())
	check(cmd.Start())
	line := must(bufio.NewReader(out).ReadString('\n'))
	if s.Dies {
		check(cmd.Process.Kill())
		_ = cmd.Wait() // it has been killed
		return
	}
	var start, stop float64
	must(fmt.Sscan(line, &start, &stop))
	check(cmd.Wait())
	into.start.add(start)
	into.stop.add(stop)
}

func BenchmarkKept(b *testing.B) {
	w := givenCRDs(b)
	b.Setenv("STEADYENV_CACHE", b.TempDir())
	b.Cleanup(func() { check(testkit.EndKeptClusters()) })
	var theirs, unkept, plain, withEnv, operated, edited runs
	for range pairs {
		theirs.ofStock(w, false)
		unkept.ofOurs(w, w.config(), false)
	}
	s := w.suite()
	s.run(new(runs))
	repeat := func(into *runs, edit func(i int)) {
		for i := range 2*pairs + 1 {
			edit(i)
			time.Sleep(time.Second) // as between two runs of go test
			s.run(into)
		}
	}
	repeat(&plain, func(int) {})
	repeat(&withEnv, func(int) { s.Env = true })
	repeat(&operated, func(int) { s.Env, s.Operator = false, true })
	repeat(&edited, func(i int) {
		s.Operator, s.Changed, s.ChangedName = false, b.TempDir(), w.small.Name
		check(testkit.WriteCRDs(s.Changed, w.edit(i)))
	})
	base := theirs.start.median()
	faster(b, "from a kept cluster", base, plain.start.median(), 75)
	faster(b, "kept, with an Env to fill", base, withEnv.start.median(), 75)
	faster(b, "kept, with controllers and an operator with webhooks", base, operated.start.median(), 25)
	faster(b, "kept, one small CRD changed", base, edited.start.median(), 8)
	atMost(b, "Stop that keeps, against one that does not", "s", unkept.stop.median(), plain.stop.median(), 1)
}

func BenchmarkThousandHandOvers(b *testing.B) {
	s := givenCRDs(b).suite()
	b.Setenv("STEADYENV_CACHE", b.TempDir())
	b.Cleanup(func() { check(testkit.EndKeptClusters()) })
	after := func(n int) (megabytes, disk, files float64) {
		for i := range n {
			s.Dies = i%10 == 4
			s.run(new(runs))
		}
		groups := testkit.KeptClusters()
		if len(groups) != 1 {
			b.Fatalf("%d clusters are kept", len(groups))
		}
		check(filepath.Walk(groups[0].Dir, func(_ string, info os.FileInfo, err error) error {
			disk, files = disk+float64(info.Size())/1e6, files+1
			return err
		}))
		return memory(""), disk, files
	}
	megabytes, disk, files := after(200)
	megabytesAfter, diskAfter, filesAfter := after(1000)
	atMost(b, "memory, 1,000 hand-overs after the first 200", "MB", megabytes, megabytesAfter, 1.2)
	atMost(b, "size of the files, likewise", "MB", disk, diskAfter, 1.2)
	atMost(b, "number of files, likewise", "", files, filesAfter, 1.2)
}
