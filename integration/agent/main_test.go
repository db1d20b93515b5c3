// Package agent tests binaries that are built with the agent. Most tests run the toy in testdata.
package agent

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"os"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/operator"
)

const toyPackage = "./testdata/toy"

var pool = cluster.NewPool(2, func() cluster.Config { return cluster.Config{} })

func TestMain(m *testing.M) {
	url := flag.String("call", "", "run no test, and print what a request for this URL gives, as a program without the agent")
	if flag.Parse(); *url != "" {
		if response, err := http.Get(*url); err != nil {
			fmt.Println(err)
		} else {
			fmt.Println(response.Status, response.Body.Close())
		}
		return
	}
	if testing.Short() {
		fmt.Println("skipped under -short: these tests need kube-apiserver and etcd")
		return
	}
	code := m.Run()
	if err := pool.Stop(context.Background()); err != nil {
		fmt.Println("FAIL:", err)
		code = 1
	}
	os.Exit(code)
}

// stage is a cluster on which the toy runs.
type stage struct {
	*WithT
	ctx     context.Context
	cluster *cluster.Cluster
	toy     *operator.Process
}

func newStage(t testing.TB, cmd operator.Command) *stage {
	s := &stage{WithT: NewWithT(t), ctx: t.Context()}
	cmd.Package = toyPackage
	s.Expect(operator.Build(s.ctx, cmd)).To(Succeed())
	c, err := pool.Take(s.ctx)
	s.Expect(err).To(Succeed())
	t.Cleanup(func() { s.Expect(pool.Release(context.Background(), c)).To(Succeed()) })
	s.cluster = c
	s.toy = s.start(t, cmd)
	return s
}

func (s *stage) start(t testing.TB, cmd operator.Command) *operator.Process {
	cmd.Package = toyPackage
	toy, err := operator.Exec(s.ctx, s.cluster, cmd)
	s.Expect(err).To(Succeed())
	t.Cleanup(func() { s.Expect(toy.Stop(context.Background())).To(Succeed()) })
	return toy
}

// variants has the toy's kinds of work queue.
var variants = map[string]operator.Command{
	"a priority queue": {},
	"a plain queue":    {Args: []string{"--plain-queue"}},
	"client-go":        {Args: []string{"--client-go"}, NoProbe: true},
}

func request(name, habit, target string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, Labels: map[string]string{"toy": "true"}},
		Data:       map[string]string{"habit": habit, "target": target},
	}
}

func (s *stage) create(object client.Object) {
	s.Expect(s.cluster.Client().Create(s.ctx, object)).To(Succeed())
}

func (s *stage) settle() error { return operator.Settle(s.ctx, s.cluster) }

// ask returns what the toy has made of a new request, once it has settled.
func (s *stage) ask(habit, target string) string {
	object := request("", habit, target)
	object.GenerateName = "asked-"
	s.create(object)
	s.Expect(s.settle()).To(Succeed())
	return s.outcome(object.Name)
}

// outcome returns "" if there is none.
func (s *stage) outcome(name string) string {
	var secret corev1.Secret
	s.Expect(client.IgnoreNotFound(s.cluster.Client().Get(s.ctx, client.ObjectKey{Namespace: "default", Name: name}, &secret))).To(Succeed())
	return string(secret.Data["outcome"])
}

func (s *stage) exists(name string) bool {
	err := s.cluster.Client().Get(s.ctx, client.ObjectKey{Namespace: "default", Name: name}, &corev1.ConfigMap{})
	s.Expect(client.IgnoreNotFound(err)).To(Succeed())
	return err == nil
}

func (s *stage) records() []*history.Record { return tap.Of(s.toy).Records(0) }
