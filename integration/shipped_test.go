package integration

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
)

// These tests are about manifests in the forms that projects ship them in.

const bundle = `
apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata: {name: fair.v1.0.0}
spec:
  installModes: [{type: AllNamespaces, supported: false}]
  install:
    spec:
      clusterPermissions:
      - {serviceAccountName: fair, rules: [{apiGroups: [""], resources: [configmaps], verbs: [list]}]}
      - {serviceAccountName: helper, rules: [{apiGroups: [""], resources: [pods], verbs: [list]}]}
      permissions:
      - {serviceAccountName: fair, rules: [{apiGroups: [""], resources: [secrets], verbs: [list]}]}
      deployments:
      - {name: fair, spec: {template: {spec: {serviceAccountName: fair}}}}
  webhookdefinitions:
  - {type: ConversionWebhook, generateName: convert.example.com}
  - type: ValidatingAdmissionWebhook
    generateName: fair.example.com
    deploymentName: fair
    webhookPath: /fair
    admissionReviewVersions: [v1]
    sideEffects: None
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets]}]
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: scraper}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: scraper}, rules: [{apiGroups: [""], resources: [pods], verbs: [list]}]}
`

func TestAnOLMBundleGivesItsOwnPermissionsAndWebhooks(t *testing.T) {
	g, ctx, real := borrow(t, plainPool)
	dir := dirWith(t, bundle)
	cl := clientFor(t, framework.Bind(t, real, operator.RBAC{Paths: []string{dir}}))
	g.Expect(cl.List(ctx, &corev1.ConfigMapList{})).To(Succeed())
	g.Expect(cl.List(ctx, &corev1.SecretList{}, client.InNamespace("default"))).To(Succeed())
	g.Expect(cl.List(ctx, &corev1.SecretList{})).To(failWith("default:fair", "cannot list"))
	g.Expect(cl.List(ctx, &corev1.PodList{})).To(failWith("cannot list"))

	everywhere := dirWith(t, strings.Replace(bundle, "supported: false", "supported: true", 1))
	g.Expect(clientFor(t, framework.Bind(t, real, operator.RBAC{Paths: []string{everywhere}})).List(ctx, &corev1.SecretList{})).To(Succeed())
	template := dirWith(t, strings.Replace(bundle, "  install:", "  unused:", 1))
	g.Expect(second(operator.Bind(ctx, real, operator.RBAC{Paths: []string{template}}))).To(failWith("ClusterServiceVersion lacks permissions"))

	c := framework.Attach(t, real.RESTConfig(), hooksIn(dir))
	startOperator(t, c, operator.Config{Setup: serving("/fair", deny("the fair is closed"))})
	g.Expect(createKind(c, "secrets")).To(failWith("the fair is closed"))
}

func TestAKustomizationDecidesWhatIsInForce(t *testing.T) {
	g, ctx, real := borrow(t, plainPool)
	hooks := dirWith(t, hookManifest("narrow", "secrets", ""))
	g.Expect(os.Mkdir(filepath.Join(hooks, "edits"), 0o700)).To(Succeed())
	writeFile(hooks, "edits/narrow.yaml", `- {op: add, path: /webhooks/0/objectSelector, value: {matchLabels: {checked: "true"}}}`)
	writeFile(hooks, "kustomization.yaml", "resources: [manifests.yaml]\npatches: [{path: edits/narrow.yaml, target: {kind: ValidatingWebhookConfiguration}}]")
	c := framework.Attach(t, real.RESTConfig(), hooksIn(hooks))
	checked := secret("checked")
	checked.Labels = map[string]string{"checked": "true"}
	g.Expect(c.Client().Create(ctx, checked)).To(failWith("narrow.example.com"))
	g.Expect(c.Client().Create(ctx, secret("unchecked"))).To(Succeed())

	roles := dirWith(t, roleManifest("configmaps"))
	writeFile(roles, "forgotten.yaml", strings.ReplaceAll(roleManifest("secrets"), "reader", "forgotten"))
	writeFile(roles, "kustomization.yaml", "resources: [manifests.yaml]")
	cl := clientFor(t, framework.Bind(t, real, operator.RBAC{Paths: []string{roles}}))
	g.Expect(cl.List(ctx, &corev1.ConfigMapList{})).To(Succeed())
	g.Expect(cl.List(ctx, &corev1.SecretList{})).To(failWith("cannot list"))
}
