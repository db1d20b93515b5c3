package gomegaenv_test

import (
	"context"
	"fmt"
	"log"
	"testing"
	"time"

	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/framework/gomegaenv"
)

func ExampleWrap() {
	ctx := context.Background()
	c, err := cluster.Start(ctx, cluster.Config{})
	if err != nil {
		log.Fatal(err)
	}
	t := &testing.T{} // in a suite, the test's own
	g := gomegaenv.Wrap(t, gomega.NewWithT(t), c)

	late := metav1.ObjectMeta{Name: "late"}
	created := make(chan error)
	go func() { created <- c.Client().Create(ctx, &corev1.Namespace{ObjectMeta: late}) }()
	// This polls once an hour, and yet ends as soon as the namespace is stored.
	found := g.Eventually(func() error { return c.Client().Get(ctx, client.ObjectKey{Name: "late"}, &corev1.Namespace{}) }, time.Minute, time.Hour).Should(gomega.Succeed())
	fmt.Println(found, <-created, c.Stop(ctx))
	// Output: true <nil> <nil>
}
