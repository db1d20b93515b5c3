package integration

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/host/ports"
	"github.com/steadyenv/steadyenv/internal/testkit"
	"github.com/steadyenv/steadyenv/operator"
)

// These are the habits of real suites and operators, all of which work on stock envtest.

func hooksIn(paths ...string) cluster.Config {
	return cluster.Config{Env: &envtest.Environment{WebhookInstallOptions: envtest.WebhookInstallOptions{Paths: paths}}}
}

// hookManifest is a configuration as kubebuilder names it, for creates of a resource.
func hookManifest(name, resource, clientConfig string) string {
	return fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: validating-webhook-configuration}
webhooks:
- name: %s.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: %s
  rules: [{apiGroups: ["*"], apiVersions: ["*"], operations: [CREATE], resources: [%s]}]
`, name, cmp.Or(clientConfig, "{service: {namespace: system, name: hooks, path: /"+name+"}}"), resource)
}

func dirWith(t *testing.T, manifest string) string {
	return filepath.Dir(writeFile(t.TempDir(), "manifests.yaml", manifest))
}

func deny(reason string) http.Handler {
	return &admission.Webhook{Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response { return admission.Denied(reason) })}
}

func TestHandlesInTheEnvWork(t *testing.T) {
	takeTurn(t)
	g, ctx, test := NewWithT(t), t.Context(), newFakeT(t, "handles")
	env := &envtest.Environment{CRDs: []*crd{testkit.CRD(group, "Survivor")}}
	c := start(test, cluster.Config{Env: env, Controllers: []string{cluster.CommonControllers}})
	framework.Create(test, c, configMap("kept"))
	server := env.ControlPlane.APIServer
	for range 2 {
		g.Expect(server.Stop()).To(Succeed())
		g.Expect(get(c.Client(), configMap("kept"))()).To(HaveOccurred())
		g.Expect(server.Start()).To(Succeed())
		g.Expect(get(c.Client(), configMap("kept"))()).To(Succeed())
		expectWatchable(t, c.RESTConfig(), env.CRDs[0])
	}
	g.Expect(processesOf(c, "kube-apiserver")).To(HaveLen(1))
	g.Expect(c.StopAPIServer(ctx)).To(Succeed())
	reset(g, c)
	config, kubectl := must(env.ControlPlane.RESTClientConfig()), env.ControlPlane.KubeCtl()
	g.Expect(get(clientFor(t, config), configMap("kept"))()).To(beNotFound())
	out, _, err := kubectl.Run("--cache-dir", t.TempDir(), "get", "namespaces")
	g.Expect(err).To(Succeed())
	g.Expect(io.ReadAll(out)).To(ContainSubstring("kube-system"))

	g.Expect(env.Stop()).To(Succeed(), "an AfterSuite that was left in place")
	g.Eventually(func() error { return c.Reset(ctx) }).Should(MatchError(cluster.ErrStopped))
	g.Expect(test.end()).To(BeEmpty())
}

func TestStoppingTheEnvsEtcdIsNotSilent(t *testing.T) {
	takeTurn(t)
	g, env, test := NewWithT(t), &envtest.Environment{}, newFakeT(t, "etcd")
	c := start(test, cluster.Config{Env: env})
	g.Expect(env.ControlPlane.Etcd.Stop()).To(Succeed())
	// The API server would keep the request for 34 s, and then answer with a status.
	g.Eventually(func() error { return c.Client().Create(t.Context(), configMap("a")) }).Should(MatchError(syscall.ECONNREFUSED))
	g.Expect(test.end()).To(ConsistOf(ContainSubstring("etcd exited")))
}

func TestOperatorProvidesWhatItNeeds(t *testing.T) {
	takeTurn(t)
	g, ctx, c := NewWithT(t), t.Context(), start(t, hooksIn(dirWith(t, hookManifest("late", "secrets", ""))))
	own := testkit.CRD("own."+group, "Own")
	watching := idle(testkit.Object(own, "", ""))
	g.Expect(second(operator.Start(ctx, c, operator.Config{Setup: watching, PartialWebhooks: true, ProvideTimeout: time.Millisecond}))).
		To(failWith("kind Own of own."+group+"/v1", "ProvideTimeout"))

	reconciled := make(chan struct{})
	startOperator(t, c, operator.Config{ProvideTimeout: time.Minute, Setup: all(watching,
		running(func(ctx context.Context) error { return c.InstallCRDs(ctx, crdinstall.Objects(own)) }),
		reconciling(&corev1.Namespace{}, func(_ context.Context, _ client.Client, name string) {
			if name == "default" {
				close(reconciled)
			}
		}),
		func(_ context.Context, mgr manager.Manager) error {
			return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
				<-reconciled
				g.Expect(cluster.Until(ctx, func(context.Context) error { return second(storedCRD(c, own.Name)) }, c)).To(Succeed())
				server := mgr.GetWebhookServer().(*webhook.DefaultServer)
				server.Register("/late", deny("closed today"))
				g.Eventually(server.StartedChecker()).WithArguments(&http.Request{}).Should(Succeed())
				return nil
			}))
		})})
	g.Expect(createKind(c, "secrets")).To(failWith("closed today"))
}

// providing starts a provider before the manager that it wraps, as multicluster-runtime's manager does.
type providing struct {
	manager.Manager
	provider manager.Runnable
}

func (p providing) Start(ctx context.Context) error {
	if err := p.Add(p.provider); err != nil {
		return err
	}
	return p.Manager.Start(ctx)
}

func TestWrappingManagerIsStarted(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	op := startOperator(t, c, operator.Config{Setup: func(ctx context.Context, mgr manager.Manager) error {
		return operator.StartWith(ctx, providing{mgr, manager.RunnableFunc(func(ctx context.Context) error {
			return second(ensure(ctx, mgr.GetClient(), secret("provided")))
		})}.Start)
	}})
	framework.Settle(t, c)
	g.Expect(get(c.Client(), secret("provided"))()).To(Succeed())
	g.Expect(op.Restart(ctx)).To(Succeed())
	g.Expect(operator.StartWith(ctx, func(context.Context) error { return nil })).To(failWith("given to Setup"))
}

func roleManifest(resource string) string {
	return strings.NewReplacer("configmaps", resource, ", {kind: User, name: alice}", "").Replace(readerRBAC)
}

func TestTwoProjectsWithTheSameNames(t *testing.T) {
	takeTurn(t)
	g, ctx := NewWithT(t), t.Context()
	c := start(t, hooksIn(dirWith(t, hookManifest("left", "configmaps", "")), dirWith(t, hookManifest("right", "secrets", ""))))
	left, right := dirWith(t, roleManifest("configmaps")), dirWith(t, roleManifest("secrets"))
	bind := func(paths ...string) *rest.Config { return framework.Bind(t, c, operator.RBAC{Paths: paths}) }
	asLeft, asRight := bind(left), bind(right)
	startOperator(t, c, operator.Config{RESTConfig: asLeft, PartialWebhooks: true, Setup: all(idle(&corev1.ConfigMap{}), serving("/left", deny("left says no")))})
	startOperator(t, c, operator.Config{RESTConfig: asRight, Setup: all(idle(&corev1.Secret{}), serving("/right", deny("right says no")))})
	framework.Reset(t, c) // what Bind made survives it
	g.Expect(createKind(c, "configmaps")).To(failWith("left says no"))
	g.Expect(createKind(c, "secrets")).To(failWith("right says no"))
	g.Expect(clientFor(t, asLeft).List(ctx, &corev1.SecretList{})).To(MatchError(apierrors.IsForbidden, "forbidden"))
	g.Expect(clientFor(t, asRight).List(ctx, &corev1.ConfigMapList{})).To(MatchError(apierrors.IsForbidden, "forbidden"))
	g.Expect(clientFor(t, bind(right)).List(ctx, &corev1.SecretList{})).To(Succeed(), "a second Bind of a project")

	both := clientFor(t, framework.Bind(t, c, operator.RBAC{Paths: []string{left, right}, ServiceAccount: key("system", "manager")}))
	g.Expect(errors.Join(both.List(ctx, &corev1.ConfigMapList{}), both.List(ctx, &corev1.SecretList{}))).To(Succeed())
}

func TestTwoOperatorsConvertTheirOwnKinds(t *testing.T) {
	_, _, c := borrow(t, widgetPool)
	startOperator(t, c, operator.Config{PartialWebhooks: true, Setup: serving("/convert", http.NotFoundHandler()),
		Options: func(o *manager.Options) { o.Scheme = kruntime.NewScheme() }})
	startOperator(t, c, operator.Config{Setup: widgetWebhooks(nil)})
	for range 4 {
		expectWidgetWebhooks(t, c)
	}
}

func TestWebhookWithAURL(t *testing.T) {
	takeTurn(t)
	g, ctx := NewWithT(t), t.Context()
	own := httptest.NewTLSServer(deny("its own server says no"))
	defer own.Close()
	ca := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: own.Certificate().Raw}))
	c := start(t, hooksIn(
		dirWith(t, hookManifest("deployed", "configmaps", "{url: 'https://hooks.system.svc.invalid/deployed'}")),
		dirWith(t, hookManifest("own", "secrets", "{url: '"+own.URL+"/own', caBundle: "+ca+"}")),
		dirWith(t, hookManifest("astray", "serviceaccounts", "{url: '"+own.URL+"/astray'}"))))
	g.Expect(second(operator.Start(ctx, c, operator.Config{Setup: all(serving("/deployed", deny("no")), serving("/astray", deny("no")))}))).
		To(failWith("astray.example.com", "not reached", "clientConfig.service"))
	g.Expect(second(operator.Start(ctx, c, operator.Config{Setup: serving("/deployed", deny("no"))}))).To(failWith("astray.example.com", "PartialWebhooks"))
	startOperator(t, c, operator.Config{PartialWebhooks: true, Setup: serving("/deployed", deny("the operator says no"))})
	g.Expect(createKind(c, "configmaps")).To(failWith("the operator says no"))
	g.Expect(createKind(c, "secrets")).To(failWith("its own server says no"))
}

func TestBindFindsTheIdentityThatIsBound(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	const defined = "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: manager, namespace: system}"
	role := roleManifest("configmaps")
	forGroup := strings.Replace(role, "{kind: ServiceAccount, name: manager, namespace: system}", "{kind: Group, name: cooks}", 1)
	for name, rbac := range map[string]operator.RBAC{
		"defined elsewhere":     {Paths: []string{dirWith(t, strings.Replace(role, defined, "", 1))}},
		"placeholder namespace": {Paths: []string{dirWith(t, strings.Replace(role, "{name: manager, namespace: system}", "{name: manager}", 1))}},
		"named account":         {Paths: []string{dirWith(t, role[:strings.LastIndex(role, "---")])}, ServiceAccount: key("kitchen", "cook")},
		"groups":                {Paths: []string{dirWith(t, forGroup)}, User: "bob", Groups: []string{"cooks"}},
	} {
		cl := clientFor(t, framework.Bind(t, c, rbac))
		g.Expect(cl.List(ctx, &corev1.ConfigMapList{})).To(Succeed(), name)
		g.Expect(cl.List(ctx, &corev1.SecretList{})).To(failWith(cmp.Or(rbac.User, rbac.ServiceAccount.Name, "manager"), "cannot list"), name)
	}
	g.Expect(second(operator.Bind(ctx, c, operator.RBAC{Paths: []string{dirWith(t, forGroup)}, User: "bob"}))).To(failWith("no binding", "User bob", "Group cooks"))
}

func TestBindPassesWebhooksThatNobodyServesYet(t *testing.T) {
	takeTurn(t)
	g, c := NewWithT(t), start(t, hooksIn(dirWith(t, hookManifest("all", "namespaces, serviceaccounts, clusterrolebindings", ""))))
	restricted := framework.Bind(t, c, operator.RBAC{Paths: []string{dirWith(t, readerRBAC)}})
	op := startOperator(t, c, operator.Config{RESTConfig: restricted, Setup: all(idle(&corev1.ConfigMap{}), serving("/all", allow(func() {})))})
	g.Expect(c.Client().Create(t.Context(), &corev1.ConfigMap{ObjectMeta: named("system", "a")})).To(Succeed())

	// A webhook that is served, and fails, is not passed.
	g.Expect(op.Stop(t.Context())).To(Succeed())
	startOperator(t, c, operator.Config{Setup: serving("/all", http.NotFoundHandler())})
	g.Expect(second(operator.Bind(t.Context(), c, operator.RBAC{Paths: []string{dirWith(t, strings.ReplaceAll(readerRBAC, "system", "other"))}}))).
		To(failWith("namespace other", "failed calling webhook"))
}

func TestExistingClusterKeepsItsConversion(t *testing.T) {
	g, real := NewWithT(t), framework.Take(t, plainPool)
	t.Setenv("USE_EXISTING_CLUSTER", "true")
	t.Setenv("KUBECONFIG", writeFile(t.TempDir(), "config", string(real.Kubeconfig())))
	converted := testkit.CRD(group, "Converted", "v1", "v2")
	converted.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.WebhookConverter, Webhook: &apiextensionsv1.WebhookConversion{
		ConversionReviewVersions: []string{"v1"}, ClientConfig: &apiextensionsv1.WebhookClientConfig{Service: &apiextensionsv1.ServiceReference{Namespace: "system", Name: "real-hooks"}},
	}}
	cfg := cluster.Config{CRDs: []crdinstall.Source{crdinstall.Objects(converted)}}
	g.Expect(second(cluster.NewPool(1, func() cluster.Config { return cfg }).Take(t.Context()))).To(MatchError(cluster.ErrAttached))
	g.Expect(second(storedCRD(real, converted.Name))).To(beNotFound(), "a pool refuses before it installs")

	c := framework.Start(t, cfg)
	g.Expect(c.Reset(t.Context())).To(MatchError(cluster.ErrAttached))
	g.Expect(fmt.Sprint(must(storedCRD(real, converted.Name)).Object)).To(ContainSubstring("real-hooks"))
}

func TestEtcdIsClosedUnlessTheSuiteGivesItsURL(t *testing.T) {
	takeTurn(t)
	g := NewWithT(t)
	var reserved ports.Set
	defer reserved.Release()
	address := ports.Address(must(reserved.Reserve()))
	open := start(t, cluster.Config{Env: &envtest.Environment{ControlPlane: envtest.ControlPlane{Etcd: &envtest.Etcd{URL: &url.URL{Scheme: "http", Host: address}}}}})
	g.Expect(must(net.Dial("tcp", address)).Close()).To(Succeed())
	g.Expect(open.Stop(t.Context())).To(Succeed())

	// This Env has envtest's deprecated templates, and a relative path.
	data := t.TempDir()
	old := &envtest.Environment{ControlPlane: envtest.ControlPlane{Etcd: &envtest.Etcd{Args: []string{
		"--listen-client-urls={{ .URL.String }}", "--data-dir=" + must(filepath.Rel(must(os.Getwd()), data)),
	}}}}
	for name, env := range map[string]*envtest.Environment{"no Env": nil, "an Env": {}, "templates": old} {
		c := start(t, cluster.Config{Env: env})
		server := onlyProcess(g, c, "kube-apiserver").Command
		socket := regexp.MustCompile(`--etcd-servers=unix://(\S+)`).FindStringSubmatch(server)[1]
		if env == old {
			g.Expect(must(testkit.Processes("/etcd --", socket))).To(ConsistOf(HaveField("Command", And(ContainSubstring("--data-dir="+data), Not(ContainSubstring("http://"))))))
		} else {
			g.Expect(onlyProcess(g, c, "etcd").Command).NotTo(ContainSubstring("http://"), name)
		}
		g.Expect(must(os.Stat(filepath.Dir(socket))).Mode().Perm()).To(BeEquivalentTo(0o700), name)
		g.Expect(c.Stop(t.Context())).To(Succeed())
		g.Expect(filepath.Dir(socket)).NotTo(BeADirectory())
	}
}
