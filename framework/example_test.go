package framework_test

import (
	"fmt"
	"log"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/framework"
)

func Example() {
	t := &test{} // in a suite, a *testing.T or GinkgoT()
	defer t.end()

	c := framework.Start(t, cluster.Config{})
	config := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: framework.Namespace(t, c), Name: "settings"}}
	framework.Create(t, c, config)
	fmt.Println(config.Name, "is stored:", config.UID != "")
	// Output: settings is stored: true
}

type test struct{ cleanups []func() }

func (*test) Helper()                           {}
func (*test) Name() string                      { return "Example" }
func (*test) Failed() bool                      { return false }
func (*test) Logf(string, ...any)               {}
func (*test) Errorf(format string, args ...any) { log.Fatalf(format, args...) }
func (*test) Fatalf(format string, args ...any) { log.Fatalf(format, args...) }
func (t *test) Cleanup(fn func())               { t.cleanups = append(t.cleanups, fn) }

func (t *test) end() {
	for _, fn := range slices.Backward(t.cleanups) {
		fn()
	}
}
