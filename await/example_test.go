package await_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/await"
	"github.com/steadyenv/steadyenv/cluster"
)

func ExampleQuota() {
	ctx := context.Background()
	c, err := cluster.Start(ctx, cluster.Config{Controllers: []string{cluster.CommonControllers}})
	if err != nil {
		log.Fatal(err)
	}
	none := corev1.ResourceList{"secrets": resource.MustParse("0")}
	meta := metav1.ObjectMeta{Namespace: "default", Name: "a"}
	quota := &corev1.ResourceQuota{ObjectMeta: meta, Spec: corev1.ResourceQuotaSpec{Hard: none}}
	if err := c.Client().Create(ctx, quota); err != nil {
		log.Fatal(err)
	}
	fmt.Println(await.Quota(ctx, c.RESTConfig(), client.ObjectKeyFromObject(quota), none))
	fmt.Println(c.Client().Create(ctx, &corev1.Secret{ObjectMeta: meta}))
	fmt.Println(c.Stop(ctx))
	// Output:
	// <nil>
	// secrets "a" is forbidden: exceeded quota: a, requested: secrets=1, used: secrets=0, limited: secrets=0
	// <nil>
}
