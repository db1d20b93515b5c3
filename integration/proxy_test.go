package integration

import (
	"bufio"
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/testkit"
)

func TestPlainListsDoNotHangInTheProxy(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	proxy := framework.Proxy(t, c.RESTConfig())
	cfg := proxy.RESTConfig()
	cfg.QPS = -1
	api := clientset(t, cfg).CoreV1().RESTClient()
	for _, s := range []struct {
		fault fault.Fault
		want  OmegaMatcher
	}{{fault.Partition{}, And(HaveOccurred(), Not(MatchError(context.DeadlineExceeded)))}, {fault.HoldEvents{}, Succeed()}} {
		injection := must(proxy.Inject(s.fault))
		for name, value := range map[string]string{"limit": "500", "resourceVersion": "0"} {
			g.Expect(api.Get().Resource("pods").Param(name, value).MaxRetries(0).Timeout(time.Minute).Do(ctx).Error()).To(s.want)
		}
		g.Expect(injection.Remove(ctx)).To(Succeed())
	}
}

func TestPartitionKnowsAnInformerWithoutBookmarks(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	proxy := framework.Proxy(t, c.RESTConfig())
	partition, result := must(proxy.Inject(fault.Partition{})), make(chan error)
	go func() {
		stream, err := clientset(t, proxy.RESTConfig()).CoreV1().RESTClient().Get().Resource("pods").Param("watch", "true").Param("timeoutSeconds", "437").MaxRetries(0).Stream(ctx)
		if err == nil {
			err = stream.Close()
		}
		result <- err
	}()
	g.Expect(partition.WaitHit(ctx)).To(Succeed())
	g.Expect(partition.Remove(ctx)).To(Succeed())
	g.Expect(<-result).To(Succeed(), "it has waited, and not failed")
}

func TestEachCountedFaultGetsARequestOfItsOwn(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	proxy, create := framework.Proxy(t, c.RESTConfig()), fault.Match{Verb: "create"}
	drop := framework.Inject(t, proxy, fault.DropReply{Match: create, Times: 1})
	framework.Inject(t, proxy, fault.Fail{Match: create, Times: 1})
	cl := clientFor(t, proxy.RESTConfig())
	g.Expect(cl.Create(ctx, configMap("a"))).To(MatchError(apierrors.IsInternalError, "refused"))
	g.Expect(drop.Hits()).To(BeZero())
	g.Expect(cl.Create(ctx, configMap("a"))).NotTo(Succeed())
	g.Expect(get(c.Client(), configMap("a"))()).To(Succeed())

	again := framework.Inject(t, proxy, fault.Fail{Match: create, Code: http.StatusTooManyRequests, RetryAfterSeconds: 1, Times: 1})
	g.Expect(cl.Create(ctx, configMap("b"))).To(Succeed(), "client-go repeats it")
	g.Expect(again.Hits()).To(Equal(1))
}

func TestInsertedProxiesAllowImpersonation(t *testing.T) {
	g, c := NewWithT(t), framework.Take(t, plainPool)
	t.Setenv("STEADYENV_SKEW", "1")
	cmd := shell(`"$KUBECTL" --cache-dir "$CACHE" auth whoami --as alice`)
	cmd.Env = []string{"KUBECTL=" + realBinaries().Kubectl.Path, "CACHE=" + t.TempDir()}
	p := framework.ExecOperator(t, c, cmd)
	g.Eventually(p.Logs).Should(ContainElement("trapped"))
	g.Expect(p.Logs()).To(ContainElement(MatchRegexp("^Username +alice")))

	// A caller's header would replace the config's, and so use the admin's rights.
	cmd.RESTConfig = c.RESTConfig()
	cmd.RESTConfig.Impersonate.UserName = "bob"
	p = framework.ExecOperator(t, c, cmd)
	g.Eventually(p.Logs).Should(ContainElement("trapped"))
	g.Expect(p.Logs()).NotTo(ContainElement(MatchRegexp("^Username")))
}

func TestCBOR(t *testing.T) {
	takeTurn(t)
	g, ctx, env, kind := NewWithT(t), t.Context(), withFlags(), testkit.CRD(group, "Binary")
	if serverIsAtLeast(32) {
		env = withFlags("feature-gates=CBORServingAndStorage=true")
	}
	env.CRDs = []*crd{kind}
	c := start(t, cluster.Config{Env: env})
	proxy := framework.Proxy(t, c.RESTConfig())
	hold := framework.Inject(t, proxy, fault.HoldEvents{Match: fault.Match{Name: "held"}})
	stream := must(clientset(t, proxy.RESTConfig()).RESTClient().Get().AbsPath("apis", group, "v1", kind.Spec.Names.Plural).
		Param("watch", "true").SetHeader("Accept", "application/cbor,application/json").Stream(ctx))
	defer stream.Close()
	for _, name := range []string{"flows", "held"} {
		g.Expect(c.Client().Create(ctx, testkit.Object(kind, "default", name))).To(Succeed())
	}
	g.Expect(hold.WaitHit(ctx)).To(Succeed())
	g.Expect(bufio.NewReader(stream).ReadString('\n')).To(ContainSubstring("flows"))

	// The objects are stored as CBOR too, and Reset must see that this one is another.
	g.Expect(c.Checkpoint(ctx)).To(Succeed())
	other := testkit.Object(kind, "default", "flows")
	g.Expect(errors.Join(c.Client().Delete(ctx, other), c.Client().Create(ctx, other))).To(Succeed())
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(other.GroupVersionKind())
	w := must(c.Client().Watch(ctx, list, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: other.GetResourceVersion()}}))
	defer w.Stop()
	reset(g, c)
	g.Eventually(w.ResultChan()).Should(Receive(HaveField("Type", watch.Deleted)))
}
