package integration

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"os"
	"runtime"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"golang.org/x/net/websocket"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
)

func init() {
	roles["websocket"] = echoOverWebSocket
	roles["echo"] = func() { runBinary(echo(nil)) }
	roles["misreader"] = func() { runBinary(misreading) }
	roles["computer"] = func() {
		runBinary(controlling(nil, func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
			for began := time.Now(); time.Since(began) < 600*time.Millisecond; {
				continue
			}
			return ensure(ctx, cl, secret(name))
		}))
	}
}

func runBinary(add setup) {
	mgr := must(manager.New(config.GetConfigOrDie(), manager.Options{Metrics: metricsserver.Options{BindAddress: "0"}}))
	if err := add(context.Background(), mgr); err != nil {
		panic(err)
	}
	panic(mgr.Start(context.Background()))
}

func inRole(role string) operator.Command {
	return operator.Command{Path: must(os.Executable()), Env: []string{roleVariable + "=" + role}, NoProbe: true, StableFor: time.Millisecond}
}

// watchOverWebSocket watches the ConfigMaps of the default namespace as Java's fabric8 client does.
func watchOverWebSocket(cfg *rest.Config, accept string) *websocket.Conn {
	dial := must(websocket.NewConfig("wss://"+must(url.Parse(cfg.Host)).Host+"/api/v1/namespaces/default/configmaps?watch=true", cfg.Host))
	dial.Header, dial.TlsConfig = http.Header{"Accept": {accept}}, must(rest.TLSConfigFor(cfg))
	if cfg.BearerToken != "" {
		dial.Header.Set("Authorization", "Bearer "+cfg.BearerToken)
	}
	return must(websocket.DialConfig(dial))
}

// echoOverWebSocket answers each event with a Secret, and takes a second to renew a watch that has ended.
func echoOverWebSocket() {
	cfg := config.GetConfigOrDie()
	cl := must(client.New(cfg, client.Options{}))
	for ; ; time.Sleep(time.Second) {
		var event struct {
			Type   string
			Object metav1.PartialObjectMetadata
		}
		for socket := watchOverWebSocket(cfg, "application/json"); websocket.JSON.Receive(socket, &event) == nil && event.Type != "ERROR"; {
			must(ensure(context.Background(), cl, secret(event.Object.Name)))
		}
	}
}

func TestSettleWaitsForABinaryThatIsAboutToGoOn(t *testing.T) {
	t.Parallel()
	for _, role := range []string{"echo", "websocket"} {
		t.Run(role, func(t *testing.T) {
			g, ctx, c := borrow(t, plainPool)
			op := framework.ExecOperator(t, c, inRole(role))
			answers := func(name string) {
				t.Helper()
				g.Expect(c.Client().Create(ctx, configMap(name))).To(Succeed())
				framework.Settle(t, c)
				g.Expect(get(c.Client(), secret(name))()).To(Succeed(), name)
			}
			framework.Settle(t, c)
			answers("plain")
			g.Expect(framework.Inject(t, op, fault.ExpireWatch{Match: fault.Match{Resource: "configmaps"}}).WaitHit(ctx)).To(Succeed())
			answers("after-a-lost-watch")
			framework.Inject(t, op, fault.Fail{Match: fault.Match{Verb: "create"}, Code: http.StatusTooManyRequests, RetryAfterSeconds: 1, Times: 1})
			answers("after-a-retry-after")

			framework.Inject(t, op, fault.HoldEvents{Match: fault.Match{Resource: "configmaps"}})
			g.Expect(c.Client().Create(ctx, configMap("held"))).To(Succeed())
			g.Expect(operator.Settle(ctx, c)).To(MatchError(operator.ErrHeld))
		})
	}
}

func TestAProxyAnswersOtherLanguagesAsTheServerDoes(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	framework.Create(t, c, configMap("a"))
	proxied := framework.Proxy(t, c.RESTConfig()).RESTConfig()

	type message struct {
		kind byte
		data string
	}
	first := func(cfg *rest.Config, accept string) (m message) {
		socket := watchOverWebSocket(cfg, accept)
		defer socket.Close()
		g.Expect(websocket.Codec{Unmarshal: func(data []byte, kind byte, _ any) error {
			m = message{kind, string(data)}
			return nil
		}}.Receive(socket, nil)).To(Succeed())
		return m
	}
	for _, accept := range []string{"application/json", "application/vnd.kubernetes.protobuf"} {
		g.Expect(first(proxied, accept)).To(Equal(first(c.RESTConfig(), accept)), accept)
	}

	// Python's client spells false like this.
	body := must(kubernetes.NewForConfigOrDie(own(t, proxied)).CoreV1().RESTClient().Get().Resource("namespaces").Param("watch", "False").DoRaw(ctx))
	var list corev1.NamespaceList
	g.Expect(json.Unmarshal(body, &list)).To(Succeed())
	g.Expect(list.Items).NotTo(BeEmpty())
}

func TestSettleSeesABinaryComputeBehindAScript(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux shows which threads run")
	}
	g, _, c := borrow(t, plainPool)
	scripted := inRole("computer")
	scripted.Path, scripted.Args = "sh", []string{"-c", `"$0"; exit $?`, scripted.Path}
	framework.ExecOperator(t, c, scripted)
	framework.Settle(t, c)
	framework.Create(t, c, configMap("a"))
	framework.Settle(t, c)
	g.Expect(get(c.Client(), secret("a"))()).To(Succeed())
}
