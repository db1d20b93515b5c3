package integration

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/framework"
)

func TestProxyIsTransparentAndGuarded(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	proxy := framework.Proxy(t, c.RESTConfig())
	dir := t.TempDir()
	kubectl := func(args string) string {
		cmd := command(t, realBinaries().Kubectl.Path, strings.Fields(args)...)
		cmd.Env = append(os.Environ(), "HOME="+dir, "KUBECONFIG="+writeFile(dir, "config", string(proxy.Kubeconfig())))
		out, _ := cmd.CombinedOutput()
		return string(out)
	}
	g.Expect(kubectl("create configmap a --from-literal=k=v")).To(ContainSubstring("created"))
	g.Expect(kubectl("get configmap a")).To(containAll("NAME", "AGE"))
	g.Expect(kubectl("delete configmap a --wait")).To(ContainSubstring("deleted"))
	g.Expect(kubectl("auth whoami")).To(ContainSubstring("admin"))
	g.Expect(kubectl("get secrets --as alice --as-group system:masters")).To(ContainSubstring("acts only as"))
	g.Expect(proxy.Requests()).To(ContainElement(And(
		HaveField("Verb", "create"), HaveField("Resource", "configmaps"), HaveField("Namespace", "default"), HaveField("Name", "a"), HaveField("Code", 201))))

	stranger := proxy.RESTConfig()
	stranger.BearerToken = "another"
	g.Expect(second(clientset(t, stranger).ServerVersion())).To(MatchError(apierrors.IsUnauthorized, "unauthorized"))

	asAlice := c.RESTConfig()
	asAlice.Impersonate.UserName = "alice"
	alices := framework.Proxy(t, asAlice)
	g.Expect(clientFor(t, must(clientcmd.RESTConfigFromKubeConfig(alices.Kubeconfig()))).Create(ctx, configMap("b"))).To(failWith(`User "alice"`))
}

func TestRequestFaults(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	proxy, other := framework.Proxy(t, c.RESTConfig()), framework.Proxy(t, c.RESTConfig())
	cl := clientFor(t, proxy.RESTConfig())

	failing := framework.Inject(t, proxy, fault.Fail{Match: fault.Match{Verb: "create", Resource: "configmaps", Name: "a"}, Code: 403, Times: 2})
	g.Expect(cl.Create(ctx, configMap("other-name"))).To(Succeed())
	g.Expect(clientFor(t, other.RESTConfig()).Create(ctx, configMap("a"), client.DryRunAll)).To(Succeed())
	for range 2 {
		g.Expect(cl.Create(ctx, configMap("a"))).To(MatchError(apierrors.IsForbidden, "forbidden"))
	}
	g.Expect(cl.Create(ctx, configMap("a"))).To(Succeed())
	g.Expect(failing.Hits()).To(Equal(2))

	framework.Inject(t, proxy, fault.DropReply{Match: fault.Match{Verb: "create"}, Times: 1})
	g.Expect(cl.Create(ctx, configMap("dropped"))).NotTo(Succeed())
	g.Expect(get(c.Client(), configMap("dropped"))()).To(Succeed())

	slow := framework.Inject(t, proxy, fault.Latency{Match: fault.Match{Name: "slow"}, Delay: time.Hour})
	task := framework.Go(t, func(ctx context.Context) { g.Expect(cl.Create(ctx, configMap("slow"))).To(Succeed()) })
	g.Expect(slow.WaitHit(ctx)).To(Succeed())
	g.Expect(get(c.Client(), configMap("slow"))()).To(beNotFound())
	g.Expect(slow.Remove(ctx)).To(Succeed())
	task.Wait()
}

func TestFaultsAreScopedAndChecked(t *testing.T) {
	g, _, c := borrow(t, plainPool)
	proxy := framework.Proxy(t, c.RESTConfig())
	cl := clientFor(t, proxy.RESTConfig())
	mistyped := newFakeT(t, "mistyped")
	framework.Inject(mistyped, proxy, fault.Fail{Match: fault.Match{Resource: "configmap"}})
	g.Expect(get(cl, configMap("a"))()).To(beNotFound())
	g.Expect(mistyped.end()).To(ConsistOf(containAll("never hit", "configmaps")))

	for _, invalid := range []fault.Fault{
		nil, fault.Fail{Code: 200}, fault.Fail{Times: -1}, fault.Latency{}, fault.Skew{Max: -1}, fault.DropReply{Match: fault.Match{Verb: "POST"}},
		fault.HoldEvents{Match: fault.Match{Resource: "Pods"}}, fault.HoldEvents{Match: fault.Match{Verb: "create"}}, fault.ExpireWatch{Match: fault.Match{Resource: "pods/status"}},
	} {
		g.Expect(second(proxy.Inject(invalid))).To(HaveOccurred(), "%#v", invalid)
	}
}

func TestPartition(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	proxy := framework.Proxy(t, c.RESTConfig())
	cl := clientFor(t, proxy.RESTConfig())
	mirror := startMirror(t, proxy.RESTConfig(), protobuf)
	for _, partition := range []fault.Partition{{}, {BlackHole: true}} {
		name := map[bool]string{false: "refused", true: "swallowed"}[partition.BlackHole]
		w := must(cl.Watch(ctx, &corev1.SecretList{}))
		spec := newFakeT(t, name)
		framework.Inject(spec, proxy, partition)
		g.Expect(c.Client().Create(ctx, configMap(name))).To(Succeed())
		err := cl.Create(briefly(t), configMap("lost"))
		if partition.BlackHole {
			g.Expect(err).To(MatchError(context.DeadlineExceeded))
		} else {
			g.Expect(err).To(And(HaveOccurred(), Not(MatchError(context.DeadlineExceeded))))
			g.Eventually(w.ResultChan()).Should(BeClosed())
			g.Eventually(proxy.Requests).Should(ContainElement(And(HaveField("Verb", "watch"), HaveField("Code", 0))), "the informer has come back, and waits")
		}
		g.Expect(mirror.state()).NotTo(HaveKey(name))

		g.Expect(spec.end()).To(BeEmpty())
		g.Expect(get(cl, configMap("lost"))()).To(beNotFound())
		g.Eventually(w.ResultChan()).Should(BeClosed())
		g.Eventually(mirror.state).Should(HaveKey(name))
	}
	g.Expect(mirror.failures.all()).To(BeEmpty(), "the informer met no error to back off from")
	g.Expect(mirror.fullReads.Load()).To(BeEquivalentTo(1))
}

func TestOverflowIsAClearFailure(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	test := newFakeT(t, "overflows")
	proxy := framework.Proxy(test, c.RESTConfig())
	w := must(clientset(t, proxy.RESTConfig()).CoreV1().ConfigMaps("default").Watch(ctx, metav1.ListOptions{}))
	defer w.Stop()
	framework.Inject(test, proxy, fault.HoldEvents{Match: fault.Match{Resource: "configmaps"}})
	big := configMap("big")
	big.BinaryData = map[string][]byte{"data": make([]byte, 1_000_000)}
	g.Expect(c.Client().Create(ctx, big)).To(Succeed())
	// Each event has the whole megabyte, but these requests and their answers have only the metadata.
	head := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, ObjectMeta: big.ObjectMeta}
	for i := range 70 {
		g.Expect(patch(c, head, fmt.Sprintf(`{"metadata":{"labels":{"round":"%d"}}}`, i))).To(Succeed())
	}
	g.Eventually(proxy.Err).Should(HaveOccurred())
	g.Expect(test.end()).To(ConsistOf(containAll("overflowed", "configmaps", "64 MiB")))
}
