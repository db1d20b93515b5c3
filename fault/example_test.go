package fault_test

import (
	"context"
	"fmt"
	"log"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/fault"
)

func Example() {
	ctx := context.Background()
	c, err := cluster.Start(ctx, cluster.Config{})
	if err != nil {
		log.Fatal(err)
	}
	proxy, err := fault.NewProxy(c.RESTConfig())
	if err == nil {
		_, err = proxy.Inject(fault.Fail{Match: fault.Match{Resource: "namespaces"}, Code: 503, Times: 1})
	}
	if err != nil {
		log.Fatal(err)
	}
	for range 2 {
		_, err := kubernetes.NewForConfigOrDie(proxy.RESTConfig()).CoreV1().Namespaces().Get(ctx, "default", metav1.GetOptions{})
		fmt.Println(err)
	}
	fmt.Println(proxy.Close(), c.Stop(ctx))
	// Output:
	// injected fault: get /api/v1/namespaces/default: Service Unavailable
	// <nil>
	// <nil> <nil>
}
