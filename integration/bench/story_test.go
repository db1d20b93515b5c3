package bench

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"fmt"
	"time"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/report/always"
	"github.com/steadyenv/steadyenv/internal/report/story"
	"github.com/steadyenv/steadyenv/internal/report/timeline"
	"github.com/steadyenv/steadyenv/internal/testkit/script"
)

// createMany makes 300 ConfigMaps, one after another.
func createMany(c *cluster.Cluster) {
	for range 300 {
		check(c.Client().Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "many-"}}))
	}
}

func BenchmarkStory(b *testing.B) {
	c, s := started(b, cluster.Config{}), script.New()
	s.Busy(10_000)
	var creates, ours series
	for range pairs {
		creates.add(timed(func() { createMany(c) }))
		ours.add(timed(func() {
			whole := story.New(s.Records())
			told := whole.Tell(story.Options{})
			must(timeline.Save(b.TempDir(), whole, timeline.Page{Text: told.Lines, Focus: told.Focus}))
		}))
	}
	atMost(b, "story and timeline of 10,000 records, in 300 creates", "s", creates.median(), ours.median(), 1)
}

// The check lists all that the creates make, after each of them.
// A check that lists n objects runs once for each of their n creates, so its cost is given for one object in one list.
func BenchmarkAlwaysOverManyObjects(b *testing.B) {
	c := started(b, cluster.Config{})
	costOfOne := func(objects int, opts ...client.ListOption) float64 {
		check(c.Reset(ctx))
		var listing time.Duration
		watcher := must(always.Start(ctx, must(running.Of(c)), func(ctx context.Context, r client.Reader) error {
			defer func(began time.Time) { listing += time.Since(began) }(time.Now())
			return r.List(ctx, &corev1.ConfigMapList{}, append(opts, client.InNamespace("default"))...)
		}, nil))
		for i := range objects {
			check(c.Client().Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("m", i)}}))
		}
		if violation := must(watcher.Stop(ctx)); violation != nil {
			b.Fatal(violation)
		}
		b.Logf("%d objects, copied: %t, all lists: %s", objects, len(opts) == 0, listing)
		return 1e6 * listing.Seconds() / float64(objects*objects/2)
	}
	atMost(b, "an object in an invariant's list of 2,000, against one of 200", "us", costOfOne(200), costOfOne(2000), 1.5)
	b.ReportMetric(costOfOne(2000, client.UnsafeDisableDeepCopy), "us/uncopied")
}

// The time is that of the whole watcher, which is held back until all objects exist.
func BenchmarkAlwaysEach(b *testing.B) {
	c := started(b, cluster.Config{})
	cost := func(objects int) float64 {
		check(c.Reset(ctx))
		created := make(chan struct{})
		var last time.Time
		watcher := must(always.StartEach(ctx, must(running.Of(c)), &corev1.ConfigMap{}, func(ctx context.Context, r client.Reader, obj client.Object) error {
			<-created
			defer func() { last = time.Now() }()
			return r.Get(ctx, client.ObjectKey{Name: obj.GetNamespace()}, &corev1.Namespace{})
		}, nil))
		for range objects {
			createOne(c)
		}
		time.Sleep(200 * time.Millisecond) // until the watcher has collected the last changes
		began := time.Now()
		close(created)
		if violation := must(watcher.Stop(ctx)); violation != nil {
			b.Fatal(violation)
		}
		return last.Sub(began).Seconds()
	}
	atMost(b, "an invariant of each of 2,000 objects, against 200", "s", cost(200), cost(2000), 20)
}

func BenchmarkAlways(b *testing.B) {
	c := started(b, cluster.Config{})
	var without, with series
	for range pairs {
		check(c.Reset(ctx))
		without.add(timed(func() { createMany(c) }))
		check(c.Reset(ctx))
		watcher := must(always.Start(ctx, must(running.Of(c)), func(ctx context.Context, r client.Reader) error {
			return r.List(ctx, &corev1.ConfigMapList{}, client.InNamespace("default"))
		}, nil))
		with.add(timed(func() { createMany(c) }))
		if violation := must(watcher.Stop(ctx)); violation != nil {
			b.Fatal(violation)
		}
	}
	atMost(b, "300 creates under Always", "s", without.median(), with.median(), 1.2)
}
