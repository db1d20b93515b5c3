package testmain_test

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/envtest/komega"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/examples/api"
	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
	"github.com/steadyenv/steadyenv/examples/internal/controller"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
)

func config() cluster.Config {
	return cluster.Config{
		Scheme: api.Scheme(),
		Env:    &envtest.Environment{Scheme: runtime.NewScheme(), CRDDirectoryPaths: []string{"../../config/crd/bases"}},
	}
}

var (
	shared *cluster.Cluster
	pool   = cluster.NewPool(2, config)
)

func TestMain(m *testing.M) {
	flag.Parse()
	if testing.Short() {
		return // these tests need kube-apiserver and etcd
	}
	ctx := context.Background()
	var err error
	if shared, err = cluster.Start(ctx, config()); err == nil {
		_, err = operator.Start(ctx, shared, operator.Config{Setup: controller.Setup})
	}
	if err != nil {
		log.Fatal(err)
	}
	code := m.Run()
	if err := errors.Join(shared.Stop(ctx), pool.Stop(ctx)); err != nil {
		log.Fatal(err)
	}
	os.Exit(code)
}

func TestOnTheSharedCluster(t *testing.T) {
	framework.Use(t, shared)
	paint(t, shared, framework.Namespace(t, shared), "red")
}

func TestOnClustersOfTheirOwn(t *testing.T) {
	for _, color := range []string{"red", "green", "blue", "white"} {
		t.Run(color, func(t *testing.T) {
			t.Parallel()
			c := framework.Take(t, pool)
			framework.StartOperator(t, c, operator.Config{Setup: controller.Setup})
			paint(t, c, "default", color)
		})
	}
}

func paint(t *testing.T, c *cluster.Cluster, namespace, color string) {
	g := NewWithT(t)
	widget := &v2.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "door"}, Spec: v2.WidgetSpec{Color: color}}
	g.Expect(c.Client().Create(t.Context(), widget)).To(Succeed())
	framework.Settle(t, c)
	g.Expect(komega.New(c.Client()).Object(widget)()).To(HaveField("Status.Painted", color))
}
