package bench

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/testkit"
)

// workload is some CRDs, and one of them to create an object of.
type workload struct {
	paths []string
	first *crdstate.CRD
	small *crdstate.CRD // the smallest
}

func newWorkload(b *testing.B, paths []string) workload {
	b.Setenv("STEADYENV_CACHE", "off")
	var crds []*crdstate.CRD
	for _, crd := range must(crdinstall.Load(ctx, crdinstall.Paths(paths...))) {
		crds = append(crds, crd.Object)
	}
	w := workload{paths: paths, small: slices.MinFunc(crds, func(a, b *crdstate.CRD) int { return a.Size() - b.Size() })}
	c := must(cluster.Start(ctx, w.config()))
	w.first = must(testkit.CreateAny(ctx, c.Client(), crds))
	check(c.Stop(ctx))
	return w
}

func givenCRDs(b *testing.B) workload {
	return newWorkload(b, must(testkit.Paths(os.Getenv("CRDS"), b.TempDir())))
}

func (w workload) config() cluster.Config {
	return cluster.Config{CRDs: []crdinstall.Source{crdinstall.Paths(w.paths...)}}
}

// configWith has another CRD in place of the one of that name.
func (w workload) configWith(name string, other crdinstall.Source) cluster.Config {
	return cluster.Config{CRDs: []crdinstall.Source{crdinstall.Without(crdinstall.Paths(w.paths...), name), other}}
}

// edit returns the smallest CRD with the nth of many small changes.
func (w workload) edit(n int) *crdstate.CRD {
	changed := w.small.DeepCopy()
	changed.Spec.Versions[0].Schema.OpenAPIV3Schema.Description = fmt.Sprint("edit ", n)
	return changed
}

func (w workload) create(cfg *rest.Config) {
	check(must(client.New(cfg, client.Options{})).Create(ctx, testkit.Object(w.first, "default", "first")))
}

// runs has, for each start, the time up to the first create, the memory and the time to stop.
type runs struct{ start, memory, stop series }

func (r *runs) ofStock(w workload, weigh bool) {
	env := stock(w.paths...)
	r.start.add(timed(func() { w.create(must(env.Start())) }))
	if weigh {
		r.memory.add(memory(""))
	}
	r.stop.add(timed(func() { check(env.Stop()) }))
}

func (r *runs) ofOurs(w workload, cfg cluster.Config, weigh bool) {
	var c *cluster.Cluster
	r.start.add(timed(func() {
		c = must(cluster.Start(ctx, cfg))
		w.create(c.RESTConfig())
	}))
	if weigh {
		r.memory.add(memory(""))
	}
	r.stop.add(timed(func() { check(c.Stop(ctx)) }))
}

func fill(c *cluster.Cluster, namespace string, objects int) {
	check(c.Client().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}))
	for i := range objects {
		check(c.Client().Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint("n", i)}}))
	}
}

func timeReset(c *cluster.Cluster, objects int) float64 {
	fill(c, "dirty", objects-1)
	return timed(func() { check(c.Reset(ctx)) })
}

func BenchmarkStart(b *testing.B) {
	w := givenCRDs(b)
	var theirs, cold, warm, edited runs
	for i := range pairs {
		b.Setenv("STEADYENV_CACHE", b.TempDir())
		theirs.ofStock(w, true)
		cold.ofOurs(w, w.config(), true)
		warm.ofOurs(w, w.config(), true)
		edited.ofOurs(w, w.configWith(w.small.Name, crdinstall.Objects(w.edit(i))), false)
	}
	base := theirs.start.median()
	faster(b, "cold, empty cache", base, cold.start.median(), 1.25)
	atMost(b, "cold, memory", "MB", theirs.memory.median(), cold.memory.median(), 1.1)
	faster(b, "from a snapshot", base, warm.start.median(), 4)
	atMost(b, "from a snapshot, memory", "MB", theirs.memory.median(), warm.memory.median(), 1.1)
	faster(b, "from a snapshot, one small CRD changed", base, edited.start.median(), 3)
	atMost(b, "Stop", "s", theirs.stop.median(), cold.stop.median(), 0.25)
}

func smallCRDs(b *testing.B, n int) workload {
	dir := b.TempDir()
	for i := range n {
		check(testkit.WriteCRDs(dir, testkit.CRD("small.steadyenv.io", fmt.Sprintf("Small%dx", i))))
	}
	return newWorkload(b, []string{dir})
}

func BenchmarkOneSmallCRD(b *testing.B) {
	w := smallCRDs(b, 1)
	b.Setenv("STEADYENV_CACHE", b.TempDir())
	var theirs, ours runs
	new(runs).ofOurs(w, w.config(), false)
	for range pairs {
		theirs.ofStock(w, false)
		ours.ofOurs(w, w.config(), false)
	}
	faster(b, "one small CRD, from a snapshot", theirs.start.median(), ours.start.median(), 2.5)
}

// The four callers are goroutines here; `make stress` has them as processes.
func BenchmarkTwelveClusters(b *testing.B) {
	w := givenCRDs(b)
	var theirs runs
	var inARow float64
	for i := range 12 {
		theirs.ofStock(w, false)
		inARow += theirs.start[i]
	}
	b.Setenv("STEADYENV_CACHE", b.TempDir())
	ours := timed(func() {
		var callers sync.WaitGroup
		for range 4 {
			callers.Go(func() {
				for _, c := range must(cluster.StartAll(ctx, w.config(), w.config(), w.config())) {
					b.Cleanup(func() { check(c.Stop(ctx)) })
					w.create(c.RESTConfig())
				}
			})
		}
		callers.Wait()
	})
	faster(b, "4 x 3 clusters, against 12 starts in a row", inARow, ours, 2.5)
}

func BenchmarkScaling(b *testing.B) {
	few, many := smallCRDs(b, 15), smallCRDs(b, 150)
	var fewRuns, manyRuns runs
	for range pairs {
		b.Setenv("STEADYENV_CACHE", "off")
		fewRuns.ofOurs(few, few.config(), false)
		manyRuns.ofOurs(many, many.config(), false)
	}
	atMost(b, "cold start, 150 against 15 small CRDs", "s", fewRuns.start.median(), manyRuns.start.median(), 12)

	c := started(b, cluster.Config{})
	var hundred, thousand series
	for range pairs {
		hundred.add(timeReset(c, 100))
		thousand.add(timeReset(c, 1000))
	}
	atMost(b, "Reset, 1,000 against 100 objects", "s", hundred.median(), thousand.median(), 12)
}

func BenchmarkThousandResets(b *testing.B) {
	env := stock()
	c := started(b, cluster.Config{Env: env})
	resets := func(n int) (etcd, server float64) {
		for range n {
			timeReset(c, 10)
		}
		return float64(must(os.Stat(env.ControlPlane.Etcd.DataDir+"/member/snap/db")).Size()) / 1e6, memory("kube-apiserver")
	}
	etcd, server := resets(200)
	etcdAfter, serverAfter := resets(1000)
	atMost(b, "etcd's size, 1,000 Resets after the first 200", "MB", etcd, etcdAfter, 1.2)
	atMost(b, "API server's memory, likewise", "MB", server, serverAfter, 1.2)
	_, serverLater := resets(1000)
	atMost(b, "API server's memory, over 1,000 more", "MB", serverAfter, serverLater, 1.2)
}

// With large CRDs the API server gets a memory limit, which must not slow a suite with many objects.
func BenchmarkManyObjects(b *testing.B) {
	w := givenCRDs(b)
	b.Setenv("STEADYENV_CACHE", b.TempDir())
	suite := func(gogc string) float64 {
		b.Setenv("GOGC", gogc)
		c := must(cluster.Start(ctx, w.config()))
		defer func() { check(c.Stop(ctx)) }()
		return timed(func() {
			check(catch.Each(ctx, 4, make([]int, 10000), func(ctx context.Context, _ int) error {
				return c.Client().Create(ctx, &corev1.ConfigMap{ObjectMeta: anyName(), Data: map[string]string{"a": strings.Repeat("a", 2000)}})
			}))
		})
	}
	var untuned, tuned series
	for range 3 {
		untuned.add(suite("100"))
		tuned.add(suite(""))
	}
	atMost(b, "10,000 objects, against the default collector", "s", untuned.median(), tuned.median(), 1.1)
}
