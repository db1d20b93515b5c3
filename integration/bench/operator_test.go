package bench

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"runtime"
	"strconv"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/operator"
)

const webhookCount = 20

func hookPath(i int) string { return fmt.Sprint("/hook-", i) }

func hookedEnv() *envtest.Environment {
	mutating := &admissionv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "bench"}}
	validating := &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: mutating.ObjectMeta}
	for i := range webhookCount {
		name, none, versions := fmt.Sprintf("hook-%d.steadyenv.io", i), ptr.To(admissionv1.SideEffectClassNone), []string{"v1"}
		to := admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Path: ptr.To(hookPath(i))}}
		rules := []admissionv1.RuleWithOperations{{
			Operations: []admissionv1.OperationType{admissionv1.Create},
			Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: versions, Resources: []string{"configmaps"}},
		}}
		if i%2 == 0 {
			mutating.Webhooks = append(mutating.Webhooks, admissionv1.MutatingWebhook{Name: name, ClientConfig: to, Rules: rules, SideEffects: none, AdmissionReviewVersions: versions})
		} else {
			validating.Webhooks = append(validating.Webhooks, admissionv1.ValidatingWebhook{Name: name, ClientConfig: to, Rules: rules, SideEffects: none, AdmissionReviewVersions: versions})
		}
	}
	return &envtest.Environment{WebhookInstallOptions: envtest.WebhookInstallOptions{
		MutatingWebhooks: []*admissionv1.MutatingWebhookConfiguration{mutating}, ValidatingWebhooks: []*admissionv1.ValidatingWebhookConfiguration{validating},
	}}
}

// setup adds 10 controllers and 20 webhooks. Like most operators it also has an
// index, so the manager has a cache to wait for.
func setup(ctx context.Context, mgr manager.Manager) error {
	check(mgr.GetFieldIndexer().IndexField(ctx, &corev1.Pod{}, "node", func(client.Object) []string { return nil }))
	for _, kind := range []client.Object{
		&corev1.Pod{}, &corev1.Secret{}, &corev1.ConfigMap{}, &corev1.Service{}, &corev1.ServiceAccount{},
		&corev1.Node{}, &corev1.Namespace{}, &corev1.LimitRange{}, &corev1.ResourceQuota{}, &corev1.PersistentVolume{},
	} {
		check(builder.ControllerManagedBy(mgr).For(kind).Complete(reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) {
			return reconcile.Result{}, nil
		})))
	}
	for i := range webhookCount {
		mgr.GetWebhookServer().Register(hookPath(i), &admission.Webhook{Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response {
			return admission.Allowed("")
		})})
	}
	return nil
}

// byHand starts a manager as suites do, with a dial loop and a wait for its cache.
func byHand(env *envtest.Environment) (stop func()) {
	hooks := env.WebhookInstallOptions
	mgr := must(manager.New(env.Config, manager.Options{
		Metrics: metricsserver.Options{BindAddress: "0"}, Controller: config.Controller{SkipNameValidation: ptr.To(true)},
		WebhookServer: webhook.NewServer(webhook.Options{Host: hooks.LocalServingHost, Port: hooks.LocalServingPort, CertDir: hooks.LocalServingCertDir}),
	}))
	ctx, cancel := context.WithCancel(ctx)
	check(setup(ctx, mgr))
	done := make(chan error)
	go func() { done <- mgr.Start(ctx) }()
	for {
		conn, err := tls.Dial("tcp", net.JoinHostPort(hooks.LocalServingHost, strconv.Itoa(hooks.LocalServingPort)), &tls.Config{InsecureSkipVerify: true})
		if err == nil {
			check(conn.Close())
			break
		}
		time.Sleep(10 * time.Millisecond) // Gomega's default
	}
	mgr.GetCache().WaitForCacheSync(ctx)
	return func() {
		cancel()
		check(<-done)
	}
}

func BenchmarkOperator(b *testing.B) {
	env := hookedEnv()
	c := started(b, cluster.Config{Env: env})
	callWebhooks := func() {
		check(c.Client().Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "a"}}, client.DryRunAll))
	}
	cycle := func(start func() (stop func()), starts, cycles *series) {
		var stop func()
		up := timed(func() { stop = start() })
		callWebhooks()
		starts.add(up)
		cycles.add(up + timed(stop))
	}
	var theirStarts, theirCycles, ourStarts, ourCycles series
	for range 3 * pairs {
		cycle(func() func() { return byHand(env) }, &theirStarts, &theirCycles)
		cycle(func() func() {
			op := must(operator.Start(ctx, c, operator.Config{Setup: setup}))
			return func() { check(op.Stop(ctx)) }
		}, &ourStarts, &ourCycles)
	}
	atMost(b, "operator start, against a hand-written one", "s", theirStarts.median(), ourStarts.median(), 1.5)
	faster(b, "operator start and stop", theirCycles.median(), ourCycles.median(), 2)

	op := must(operator.Start(ctx, c, operator.Config{Setup: setup}))
	after := func(restarts int) (goroutines, descriptors, heap float64) {
		for range restarts {
			check(op.Restart(ctx))
			callWebhooks()
		}
		time.Sleep(time.Second)
		return float64(runtime.NumGoroutine()), float64(len(must(os.ReadDir("/dev/fd")))), heapMegabytes()
	}
	goroutines, descriptors, heap := after(1500) // until the history is full
	goroutinesAfter, descriptorsAfter, heapAfter := after(200)
	atMost(b, "goroutines after 200 more restarts", "", goroutines, goroutinesAfter, 1.1)
	atMost(b, "descriptors, likewise", "", descriptors, descriptorsAfter, 1.1)
	atMost(b, "heap, likewise", "MB", heap, heapAfter, 1.2)
}
