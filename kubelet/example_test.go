package kubelet_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
)

func Example() {
	ctx := context.Background()
	c, err := cluster.Start(ctx, cluster.Config{Nodes: 1})
	if err != nil {
		log.Fatal(err)
	}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "task"},
		Spec:       corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Name: "main", Image: "task"}}},
	}
	key := client.ObjectKeyFromObject(pod)
	err = errors.Join(c.Client().Create(ctx, pod), c.Kubelet().Exit(ctx, key, 0), c.Client().Get(ctx, key, pod), c.Stop(ctx))
	fmt.Println(pod.Spec.NodeName, pod.Status.Phase, err)
	// Output: node-1 Succeeded <nil>
}
