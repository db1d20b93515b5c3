package integration

import (
	"context"
	"errors"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/await"
	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/host/binaries"
	"github.com/steadyenv/steadyenv/internal/testkit"
	"github.com/steadyenv/steadyenv/operator"
)

func withFlags(flags ...string) *envtest.Environment {
	env := &envtest.Environment{}
	for _, flag := range flags {
		name, value, _ := strings.Cut(flag, "=")
		env.ControlPlane.GetAPIServer().Configure().Append(name, value)
	}
	return env
}

// serverIsAtLeast reports whether the binaries under test have a minor version.
func serverIsAtLeast(minor uint) bool {
	return must(binaries.Version(context.Background(), realBinaries().APIServer.Path)).Minor() >= minor
}

func closedPolicy() []client.Object {
	return []client.Object{
		&admissionv1.ValidatingAdmissionPolicy{ObjectMeta: named("", "closed"), Spec: admissionv1.ValidatingAdmissionPolicySpec{
			MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: creates("secrets")[0]}}},
			Validations:      []admissionv1.Validation{{Expression: "false", Message: "closed today"}},
		}},
		&admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: named("", "closed"), Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
			PolicyName: "closed", ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
		}},
	}
}

func TestFixturesAreInForceFromCreateToCleanup(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	test := newFakeT(t, "policy")
	framework.Create(test, c, closedPolicy()...)
	g.Expect(createKind(c, "secrets")).To(failWith("closed today"))
	g.Expect(test.end()).To(BeEmpty())
	g.Expect(createKind(c, "secrets")).To(Succeed())

	policy := closedPolicy()
	g.Expect(errors.Join(c.Client().Create(ctx, policy[0]), c.Client().Create(ctx, policy[1]))).To(Succeed())
	g.Expect(await.Enforced(ctx, c.RESTConfig(), policy[1])).To(Succeed())
	g.Expect(createKind(c, "secrets")).To(failWith("closed today"))
	g.Expect(await.Enforced(ctx, c.RESTConfig(), configMap("a"))).To(failWith("do not read", "ConfigMap"))

	fresh := testkit.CRD("fixture."+group, "Fresh")
	framework.Create(t, c, &unstructured.Unstructured{Object: must(kruntime.DefaultUnstructuredConverter.ToUnstructured(fresh))}, testkit.Object(fresh, "default", "a"))
}

func TestResetUndoesAMutatingPolicy(t *testing.T) {
	takeTurn(t)
	g, ctx, env, version := NewWithT(t), t.Context(), withFlags(), "v1"
	switch {
	case !serverIsAtLeast(32):
		// It has no such policies, and Reset must not wait for them.
		g.Expect(await.Enforced(ctx, start(t, cluster.Config{}).RESTConfig(), &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": admissionv1.GroupName + "/v1", "kind": "MutatingAdmissionPolicy",
		}})).To(Succeed())
		return
	case !serverIsAtLeast(36):
		version = "v1alpha1"
		if serverIsAtLeast(34) {
			version = "v1beta1"
		}
		env = withFlags("feature-gates=MutatingAdmissionPolicy=true", "runtime-config="+admissionv1.GroupName+"/"+version+"=true")
	}
	c := start(t, cluster.Config{Env: env})
	object := func(kind string, spec map[string]any) *unstructured.Unstructured {
		return &unstructured.Unstructured{Object: map[string]any{"apiVersion": admissionv1.GroupName + "/" + version, "kind": kind, "metadata": map[string]any{"name": "a"}, "spec": spec}}
	}
	labelled := func() map[string]string {
		obj := secret("a")
		g.Expect(c.Client().Create(ctx, obj, client.DryRunAll)).To(Succeed())
		return obj.Labels
	}
	framework.Create(t, c, object("MutatingAdmissionPolicy", map[string]any{
		"matchConstraints":   &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: creates("secrets")[0]}}},
		"reinvocationPolicy": "Never",
		"mutations":          []any{map[string]any{"patchType": "JSONPatch", "jsonPatch": map[string]any{"expression": `[JSONPatch{op: "add", path: "/metadata/labels", value: {"a": "b"}}]`}}},
	}), object("MutatingAdmissionPolicyBinding", map[string]any{"policyName": "a"}))
	g.Expect(labelled()).To(HaveKey("a"))
	reset(g, c)
	g.Expect(labelled()).To(BeEmpty())
}

func TestResetWithPluginsTurnedOff(t *testing.T) {
	takeTurn(t)
	g := NewWithT(t)
	env := withFlags("disable-admission-plugins=NamespaceLifecycle,LimitRanger,ResourceQuota,MutatingAdmissionWebhook,ValidatingAdmissionWebhook,ValidatingAdmissionPolicy")
	env.ControlPlane.GetAPIServer().Configure().Set("authorization-mode", "AlwaysDeny")
	nowhere := admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: "default", Name: "none", Path: ptr.To("/none")}}
	env.WebhookInstallOptions.ValidatingWebhooks = append(env.WebhookInstallOptions.ValidatingWebhooks, validatingHooks("own", nowhere, "secrets"))
	c := start(t, cluster.Config{Env: env})
	startOperator(t, c, operator.Config{Setup: serving("/none", allow(nil))})
	framework.Create(t, c, append(closedPolicy(), &corev1.Namespace{ObjectMeta: named("", "kitchen")}, &corev1.LimitRange{ObjectMeta: named("default", "a")},
		quota("default", count("pods", 1)), mutatingHooks("a", nowhere, "secrets"), &rbacv1.ClusterRole{ObjectMeta: named("", "a")})...)
	ctx, log := logged(t.Context())
	g.Expect(c.Reset(ctx)).To(Succeed())
	g.Expect(log.text()).NotTo(ContainSubstring("warning"))
	g.Expect(await.Enforced(t.Context(), c.RESTConfig(), &corev1.LimitRange{})).To(failWith("limit ranges", "turned off"))
}

func TestCleanupIgnoresWhatIsNotItsBusiness(t *testing.T) {
	g, ctx, real := borrow(t, plainPool)
	framework.Create(t, real, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": map[string]any{"name": "v1.readings.example.com"},
		"spec": map[string]any{"group": "readings.example.com", "version": "v1", "groupPriorityMinimum": int64(50), "versionPriority": int64(50),
			"service": map[string]any{"namespace": "kitchen", "name": "readings"}},
	}})
	g.Eventually(func() error { return second(clientset(t, real.RESTConfig()).Discovery().ServerPreferredResources()) }).Should(HaveOccurred())
	for _, c := range []*cluster.Cluster{real, framework.Attach(t, real.RESTConfig(), cluster.Config{})} {
		tracked := &corev1.ConfigMap{ObjectMeta: named("kitchen", "tracked")}
		tracked.Finalizers = []string{"batch.kubernetes.io/job-tracking", "kubernetes.io/vac-protection"}
		for _, obj := range []client.Object{&corev1.Namespace{ObjectMeta: named("", "kitchen")}, tracked, &corev1.PersistentVolumeClaim{
			ObjectMeta: named("kitchen", "pantry"), Spec: corev1.PersistentVolumeClaimSpec{
				AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Mi")}},
			},
		}} {
			g.Expect(c.Client().Create(ctx, obj)).To(Succeed())
		}
		g.Expect(c.DeleteNamespace(ctx, "kitchen", cluster.DeleteOptions{})).To(Succeed())
	}

	// A webhook that the suite's manifests do not have may name a Service without a path.
	framework.Create(t, real, validatingHooks("foreign", admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: "a", Name: "a"}}, "pods"))
	startOperator(t, real, operator.Config{Setup: idle(&corev1.Secret{})})
}

func TestEnforcementThatCannotBeConfirmedIsAnError(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	restricted := framework.Bind(t, c, operator.RBAC{Paths: []string{dirWith(t, readerRBAC)}})
	g.Expect(await.Enforced(ctx, restricted, &rbacv1.Role{})).To(failWith("needs more rights", "forbidden"))
}
