package bench

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/fault"
)

func BenchmarkIdleProxy(b *testing.B) {
	c := started(b, cluster.Config{})
	proxy := must(fault.NewProxy(c.RESTConfig()))
	defer func() { check(proxy.Close()) }()
	connect := func(cfg *rest.Config) *kubernetes.Clientset {
		cfg.QPS = -1
		return kubernetes.NewForConfigOrDie(cfg)
	}
	ways := []*kubernetes.Clientset{connect(c.RESTConfig()), connect(proxy.RESTConfig())}
	create := func(via *kubernetes.Clientset, namespace string) {
		must(via.CoreV1().ConfigMaps(namespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "a-"}}, metav1.CreateOptions{}))
	}
	var creates, deliveries [2]series
	for range 1000 {
		for i, via := range ways {
			creates[i].add(timed(func() { create(via, "default") }))
		}
	}
	// From the start of a direct create until its event arrives, either way.
	namespaces := []string{"kube-public", "kube-node-lease"}
	var next [2]func()
	for i, via := range ways {
		w := must(via.CoreV1().ConfigMaps(namespaces[i]).Watch(ctx, metav1.ListOptions{}))
		defer w.Stop()
		next[i] = func() { <-w.ResultChan() }
	}
	for range 1000 {
		for i := range ways {
			deliveries[i].add(timed(func() {
				create(ways[0], namespaces[i])
				next[i]()
			}))
		}
	}
	atMost(b, "idle proxy, a create", "s", creates[0].median(), creates[1].median(), 1.3)
	atMost(b, "idle proxy, watch delivery", "s", deliveries[0].median(), deliveries[1].median(), 1.3)
}
