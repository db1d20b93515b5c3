package bench

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/operator"
)

func BenchmarkNodesStart(b *testing.B) {
	benchmarkAddition(b, "3 nodes add, against an empty start", cluster.Config{Nodes: 3}, 0.4)
}

// rollOut returns the time from a Deployment's create until it is available.
func rollOut(c *cluster.Cluster, replicas int32) float64 {
	meta := anyName()
	meta.Labels = map[string]string{"app": string(uuid.NewUUID())}
	d := &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{
		Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: meta.Labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: meta.Labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "a", Image: "a"}}}},
	}}
	return timed(func() {
		check(c.Client().Create(ctx, d))
		for ; d.Status.AvailableReplicas < replicas; time.Sleep(2 * time.Millisecond) {
			check(c.Client().Get(ctx, client.ObjectKeyFromObject(d), d))
		}
	})
}

func BenchmarkNodes(b *testing.B) {
	c := started(b, cluster.Config{Nodes: 3})
	var creates, rollouts series
	for range 200 {
		creates.add(createOne(c))
	}
	for range 3 * pairs {
		check(operator.Settle(ctx, c))
		rollouts.add(rollOut(c, 3))
	}
	atMost(b, "a Deployment of 3 to available, against a create", "s", creates.median(), rollouts.median(), 100)
	var resets, starts series
	for range pairs {
		rollOut(c, 3)
		resets.add(timed(func() { check(errors.Join(c.Reset(ctx), operator.Settle(ctx, c))) }))
		rollOut(c, 3)
		// A changed node takes the way that restarts the programs.
		check(c.Kubelet().SetNodeReady(ctx, "node-1", false))
		starts.add(timed(func() { check(errors.Join(c.Reset(ctx), operator.Settle(ctx, c))) }))
	}
	faster(b, "a Reset with nodes that only deletes, against one that restarts the controllers", starts.median(), resets.median(), 2)
	check(c.Stop(ctx))

	fill := func(c *cluster.Cluster, pods int32) float64 {
		var times series
		for range 3 {
			check(errors.Join(c.Reset(ctx), operator.Settle(ctx, c)))
			times.add(rollOut(c, pods))
		}
		return times.median()
	}
	few := started(b, cluster.Config{Nodes: 10})
	hundred := fill(few, 100)
	check(few.Stop(ctx))
	many := started(b, cluster.Config{Nodes: 100})
	thousand := fill(many, 1000)
	atMost(b, fmt.Sprintf("1,000 pods on 100 nodes (%.0f a second), against 100 on 10", 1000/thousand), "s", hundred, thousand, 12)

	check(errors.Join(many.Reset(ctx), operator.Settle(ctx, many)))
	rc := must(running.Of(many))
	etcd := must(rc.Storage()).Etcd
	before := must(etcd.Head(ctx))
	time.Sleep(time.Minute)
	written := slices.DeleteFunc(must(etcd.Keys(ctx)), func(r store.Record) bool { return r.Revision <= before || r.Key.IsTheServers() })
	record(b, "keys written in an idle minute with 100 nodes", fmt.Sprint(len(written)), "(target 0)", len(written) == 0)
}
