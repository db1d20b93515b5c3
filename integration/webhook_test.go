package integration

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strconv"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/steadyenv/steadyenv/cluster"
	v1 "github.com/steadyenv/steadyenv/examples/api/v1"
	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/host/loopback"
	"github.com/steadyenv/steadyenv/operator"
)

type setup = func(context.Context, manager.Manager) error

func creates(resource string) []admissionv1.RuleWithOperations {
	return []admissionv1.RuleWithOperations{{
		Operations: []admissionv1.OperationType{admissionv1.Create},
		Rule:       admissionv1.Rule{APIGroups: []string{"*"}, APIVersions: []string{"*"}, Resources: []string{resource}},
	}}
}

func mutatingHooks(name string, to admissionv1.WebhookClientConfig, resource string) *admissionv1.MutatingWebhookConfiguration {
	return &admissionv1.MutatingWebhookConfiguration{ObjectMeta: named("", name), Webhooks: []admissionv1.MutatingWebhook{{
		Name: name + "." + group, ClientConfig: to, Rules: creates(resource),
		SideEffects: ptr.To(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
	}}}
}

func validatingHooks(name string, to admissionv1.WebhookClientConfig, resource string) *admissionv1.ValidatingWebhookConfiguration {
	return &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: named("", name), Webhooks: []admissionv1.ValidatingWebhook{{
		Name: name + "." + group, ClientConfig: to, Rules: creates(resource),
		SideEffects: ptr.To(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
	}}}
}

// at returns a path at the webhook address of a cluster from widgetPool.
func at(c *cluster.Cluster, path string) admissionv1.WebhookClientConfig {
	var config admissionv1.MutatingWebhookConfiguration
	if err := c.Client().Get(context.Background(), key("", "mutating-webhook-configuration"), &config); err != nil {
		panic(err)
	}
	to := config.Webhooks[0].ClientConfig
	to.URL = ptr.To("https://" + must(url.Parse(*to.URL)).Host + path)
	return to
}

func allow(called func()) http.Handler {
	return &admission.Webhook{Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response {
		called()
		return admission.Allowed("")
	})}
}

func serving(path string, handler http.Handler) setup {
	return func(_ context.Context, mgr manager.Manager) error {
		mgr.GetWebhookServer().Register(path, handler)
		return nil
	}
}

func all(setups ...setup) setup {
	return func(ctx context.Context, mgr manager.Manager) (err error) {
		for _, s := range setups {
			err = errors.Join(err, s(ctx, mgr))
		}
		return err
	}
}

// widgetRules are the example's webhooks, and tell called of each widget.
type widgetRules struct{ called func(*v2.Widget) }

func (r widgetRules) Default(_ context.Context, w *v2.Widget) error {
	if r.called != nil {
		r.called(w)
	}
	w.Spec.Color = cmp.Or(w.Spec.Color, "grey")
	return nil
}

func widgetWebhooks(called func(*v2.Widget)) setup {
	return all(serving("/validate-examples-steadyenv-io-v2-widget", allow(func() {})), func(_ context.Context, mgr manager.Manager) error {
		return builder.WebhookManagedBy(mgr, &v2.Widget{}).WithDefaulter(widgetRules{called}).Complete()
	})
}

func expectWidgetWebhooks(t *testing.T, c *cluster.Cluster) {
	t.Helper()
	g, old := NewWithT(t), &v1.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "old-"}}
	g.Expect(c.Client().Create(t.Context(), old)).To(Succeed())
	g.Expect(old.Paint).To(Equal("grey"))
}

var hookedKinds = map[string]func(metav1.ObjectMeta) client.Object{
	"configmaps":      func(m metav1.ObjectMeta) client.Object { return &corev1.ConfigMap{ObjectMeta: m} },
	"secrets":         func(m metav1.ObjectMeta) client.Object { return &corev1.Secret{ObjectMeta: m} },
	"serviceaccounts": func(m metav1.ObjectMeta) client.Object { return &corev1.ServiceAccount{ObjectMeta: m} },
	"limitranges":     func(m metav1.ObjectMeta) client.Object { return &corev1.LimitRange{ObjectMeta: m} },
}

func createKind(c *cluster.Cluster, resource string) error {
	return c.Client().Create(context.Background(), hookedKinds[resource](named("default", "a-"+rand.String(12)))) // before 1.31, generated names can clash
}

// A Service in front of two replicas, of which one is not yet listening.
func TestTwoReplicaFlakeWithTheUsualCheck(t *testing.T) {
	g, _, c := borrow(t, plainPool)
	early := httptest.NewServer(allow(func() {}))
	defer early.Close()
	late := httptest.NewServer(nil)
	late.Close()
	cert, ca, err := loopback.Certificate()
	g.Expect(err).NotTo(HaveOccurred())
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer loopback.Serve(listener, []tls.Certificate{cert}, &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			replica := late
			if r.In.URL.Path == "/configmaps" {
				replica = early
			}
			r.SetURL(must(url.Parse(replica.URL)))
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { http.Error(w, err.Error(), 500) },
	}).Close()
	for _, resource := range []string{"configmaps", "secrets"} {
		to := admissionv1.WebhookClientConfig{URL: ptr.To("https://" + listener.Addr().String() + "/" + resource), CABundle: ca}
		framework.Create(t, c, validatingHooks(resource, to, resource))
	}
	g.Expect(must(net.Dial("tcp", listener.Addr().String())).Close()).To(Succeed(), "the dial check passes")
	g.Expect(createKind(c, "configmaps")).To(Succeed(), "and so does creating one kind")
	g.Eventually(func() error { return createKind(c, "secrets") }).Should(failWith("failed calling webhook", "connection refused"))
}

// gatedServer does not start before its gate opens.
type gatedServer struct {
	webhook.Server
	gate <-chan struct{}
}

func (s gatedServer) Start(ctx context.Context) error {
	select {
	case <-s.gate:
	case <-ctx.Done():
	}
	return s.Server.Start(ctx)
}

func TestTwoReplicaFlakeCured(t *testing.T) {
	g, ctx, c := borrow(t, widgetPool)
	for resource := range hookedKinds {
		framework.Create(t, c, validatingHooks(resource, at(c, "/"+resource), resource))
	}
	var calls [2]atomic.Int32
	var opened atomic.Bool
	gate, made := make(chan struct{}), 0
	framework.Go(t, func(context.Context) {
		// The first replica alone already passes the usual check.
		g.Eventually(func() int32 {
			_ = createKind(c, "configmaps")
			return calls[0].Load()
		}).Should(BeNumerically(">", 20))
		opened.Store(true)
		close(gate)
	})
	op := startOperator(t, c, operator.Config{
		Replicas: 2,
		Options: func(o *manager.Options) {
			if made == 1 {
				o.WebhookServer = gatedServer{o.WebhookServer, gate}
			}
		},
		Setup: all(widgetWebhooks(nil), func(_ context.Context, mgr manager.Manager) error {
			counter := &calls[made%2]
			made++
			for resource := range hookedKinds {
				mgr.GetWebhookServer().Register("/"+resource, allow(func() { counter.Add(1) }))
			}
			return nil
		}),
	})
	g.Expect(opened.Load()).To(BeTrue(), "Start waited for the late replica")
	for range 200 / len(hookedKinds) {
		for resource := range hookedKinds {
			g.Expect(createKind(c, resource)).To(Succeed())
		}
	}
	g.Expect(calls[1].Load()).To(BeNumerically(">=", 90))

	leader := op.Leader()
	g.Expect(op.StopReplica(ctx, leader)).To(Succeed())
	g.Expect(op.Leader()).To(Equal(1 - leader))
	for range 4 {
		expectWidgetWebhooks(t, c)
	}
	g.Expect(op.StartReplica(ctx, leader)).To(Succeed())
	g.Expect(op.Leader()).To(Equal(1 - leader))
	g.Expect(op.StopReplica(ctx, 2)).To(failWith("no replica 2"))
}

func TestProofCallsNoHandlerAndLeavesNothing(t *testing.T) {
	g, ctx, c := borrow(t, widgetPool)
	ignored := validatingHooks("everything-too", at(c, "/ignored"), "*")
	ignored.Webhooks[0].FailurePolicy = ptr.To(admissionv1.Ignore)
	framework.Create(t, c, mutatingHooks("everything", at(c, "/all"), "*"), ignored)
	var calls atomic.Int32
	count := func() { calls.Add(1) }
	startOperator(t, c, operator.Config{Setup: all(widgetWebhooks(func(*v2.Widget) { count() }), serving("/all", allow(count)), serving("/ignored", allow(count)))})
	g.Expect(calls.Load()).To(BeZero())
	g.Expect(c.Client().Create(ctx, configMap("a"))).To(Succeed())
	g.Expect(calls.Load()).To(BeEquivalentTo(2))
	expectNoProbes(t, c)
}

func expectNoProbes(t *testing.T, c *cluster.Cluster) {
	t.Helper()
	for _, path := range []string{
		"/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations", "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
		"/apis/coordination.k8s.io/v1/leases", "/api/v1/resourcequotas",
	} {
		body := must(clientset(t, c.RESTConfig()).RESTClient().Get().AbsPath(path).DoRaw(t.Context()))
		NewWithT(t).Expect(string(body)).NotTo(ContainSubstring("steadyenv-probe"))
	}
}

func TestWebhooksThatCannotWork(t *testing.T) {
	g, ctx, c := borrow(t, widgetPool)
	nothing := func(context.Context, manager.Manager) error { return nil }
	g.Expect(second(operator.Start(ctx, c, operator.Config{Setup: nothing}))).To(failWith(
		"mwidget.steadyenv.io", "/mutate-examples-steadyenv-io-v2-widget", "CRD widgets.examples.steadyenv.io", "convertible in the scheme", "PartialWebhooks"))

	setups := 0
	g.Expect(second(operator.Start(ctx, c, operator.Config{Replicas: 2, Setup: func(ctx context.Context, mgr manager.Manager) error {
		setups++
		if setups == 2 {
			return nil
		}
		return widgetWebhooks(nil)(ctx, mgr)
	}}))).To(failWith("but not by replica 1"))

	wrongCA := validatingHooks("wrong-ca", at(c, "/wrong"), "secrets")
	wrongCA.Webhooks[0].FailurePolicy = ptr.To(admissionv1.Ignore)
	_, wrongCA.Webhooks[0].ClientConfig.CABundle, _ = loopback.Certificate()
	framework.Create(t, c, wrongCA)
	g.Expect(second(operator.Start(ctx, c, operator.Config{Setup: all(widgetWebhooks(nil), serving("/wrong", allow(nil)))}))).
		To(failWith("wrong-ca."+group, "caBundle"))
}

func TestOperatorsShareTheAddress(t *testing.T) {
	g, ctx, c := borrow(t, widgetPool)
	framework.Create(t, c, validatingHooks("other", at(c, "/other"), "secrets"))
	startOperator(t, c, operator.Config{Name: "first", Setup: serving("/other", allow(func() {})), PartialWebhooks: true})
	g.Expect(c.Client().Create(ctx, &v2.Widget{ObjectMeta: named("default", "a")})).To(failWith("no running operator serves /mutate-"))

	// As a scaffolded suite does it.
	address := must(url.Parse(*at(c, "").URL))
	startOperator(t, c, operator.Config{Setup: widgetWebhooks(nil), Options: func(o *manager.Options) {
		o.WebhookServer = webhook.NewServer(webhook.Options{Host: address.Hostname(), Port: must(strconv.Atoi(address.Port()))})
	}})
	expectWidgetWebhooks(t, c)
	g.Expect(createKind(c, "secrets")).To(Succeed())
	g.Expect(second(operator.Start(ctx, c, operator.Config{Setup: serving("/other", allow(nil))}))).To(failWith("/other", "already served by first"))
}
