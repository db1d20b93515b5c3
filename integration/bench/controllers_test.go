package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/host/binaries"
	"github.com/steadyenv/steadyenv/internal/host/child"
	"github.com/steadyenv/steadyenv/internal/testkit"
)

var common = cluster.Config{Controllers: []string{cluster.CommonControllers}}

func BenchmarkControllersStart(b *testing.B) {
	benchmarkAddition(b, "common controllers add, against an empty start", common, 0.3)
}

// benchmarkAddition measures what a configuration adds to an empty start.
func benchmarkAddition(b *testing.B, what string, with cluster.Config, target float64) {
	ours := func(cfg cluster.Config) float64 {
		var c *cluster.Cluster
		defer func() { check(c.Stop(ctx)) }()
		return timed(func() { c = must(cluster.Start(ctx, cfg)) })
	}
	ours(with)
	var theirs, added series
	for range pairs {
		env := stock()
		theirs.add(timed(func() { must(env.Start()) }))
		check(env.Stop())
		added.add(ours(with) - ours(cluster.Config{}))
	}
	atMost(b, what, "s", theirs.median(), added.median(), target)
}

func awaitGone(c *cluster.Cluster, obj client.Object) {
	for deadline := time.Now().Add(3 * time.Minute); !apierrors.IsNotFound(c.Client().Get(ctx, client.ObjectKeyFromObject(obj), obj)); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			panic(obj.GetName() + " was never deleted")
		}
	}
}

// timeCollection runs from the start of a CRD's install until an object of it has been collected.
func timeCollection(c *cluster.Cluster, i int) float64 {
	crd := testkit.CRD("late.steadyenv.io", fmt.Sprintf("Late%dx", i))
	return timed(func() {
		check(c.InstallCRDs(ctx, crdinstall.Objects(crd)))
		owner := testkit.Object(crd, "default", "owner")
		dependent := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "dependent"}}
		check(c.Client().Create(ctx, owner))
		check(controllerutil.SetOwnerReference(owner, dependent, c.Scheme()))
		check(c.Client().Create(ctx, dependent))
		check(c.Client().Delete(ctx, owner))
		awaitGone(c, dependent)
	})
}

func BenchmarkControllers(b *testing.B) {
	ours, plain, dir := started(b, common), started(b, cluster.Config{}), b.TempDir()
	kubeconfig := filepath.Join(dir, "kubeconfig")
	check(os.WriteFile(kubeconfig, plain.Kubeconfig(), 0o600))
	defer must(child.Start(child.Spec{Path: filepath.Join(assets(), binaries.ControllerManager), Log: filepath.Join(dir, "log"), Args: []string{
		"--kubeconfig=" + kubeconfig, "--controllers=garbagecollector,namespace,resourcequota,serviceaccount",
		"--leader-elect=false", "--secure-port=0", "--kube-api-qps=2000", "--kube-api-burst=4000",
	}})).Kill()

	var theirs, own series
	for i := range pairs + 1 {
		name := fmt.Sprint("doomed-", i)
		fill(plain, name, 50)
		fill(ours, name, 50)
		theirs.add(timed(func() {
			namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
			check(plain.Client().Delete(ctx, namespace))
			awaitGone(plain, namespace)
		}))
		own.add(timed(func() { check(ours.DeleteNamespace(ctx, name, cluster.DeleteOptions{})) }))
	}
	// The first round includes the plain controller manager's start.
	faster(b, "deleting a namespace of 50 objects", theirs[1:].median(), own[1:].median(), 10)

	theirs, own = nil, nil
	for i := range 3 {
		theirs.add(timeCollection(plain, i))
		own.add(timeCollection(ours, i))
	}
	faster(b, "collection for a new CRD", theirs.median(), own.median(), 15)
}
