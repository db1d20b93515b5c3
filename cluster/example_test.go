package cluster_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/cluster"
)

func Example() {
	ctx := context.Background()
	c, err := cluster.Start(ctx, cluster.Config{})
	if err != nil {
		log.Fatal(err)
	}
	for range 2 {
		created := c.Client().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "again"}})
		fmt.Println(created, c.Reset(ctx))
	}
	fmt.Println(c.Stop(ctx))
	// Output:
	// <nil> <nil>
	// <nil> <nil>
	// <nil>
}
