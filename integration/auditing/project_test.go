package auditing

import (
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/yaml"

	"github.com/steadyenv/steadyenv/audit"
	"github.com/steadyenv/steadyenv/internal/search/report"
)

const (
	keeperInstall = `
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: keeper}, rules: [{apiGroups: ['*'], resources: ['*'], verbs: ['*']}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: keeper},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: keeper}, subjects: [{kind: ServiceAccount, name: keeper, namespace: default}]}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: keeper, namespace: default}, spec: {selector: {matchLabels: {app: keeper}},
  template: {metadata: {labels: {app: keeper}}, spec: {serviceAccountName: keeper, containers: [{name: keeper, image: keeper}]}}}}
`
	stallDefaulter = `
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: keeper}
webhooks:
- name: stalls.market.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {name: elsewhere, namespace: default}}
  rules: [{apiGroups: [market.example.com], apiVersions: [v1], operations: [CREATE], resources: [stalls]}]
`
	stallSample = "{apiVersion: market.example.com/v1, kind: Stall, metadata: {name: fish}, spec: {size: 2, login: login}}"
)

func TestOnlyTheWebhooksOfAProjectsInstallExcuseAFailure(t *testing.T) {
	for name, tc := range map[string]struct {
		installed, beside string
		want              OmegaMatcher
	}{
		"left out": {beside: stallDefaulter, want: HaveField("Findings", ConsistOf(says("no stall will do")))},
		"unserved": {installed: stallDefaulter, want: HaveField("Unjudged", ContainElement(ContainSubstring("without the operator's webhooks")))},
	} {
		t.Run(name, func(t *testing.T) {
			g, c := borrow(t, pool)
			crd, dir := stallCRD(), t.TempDir()
			crd.APIVersion, crd.Kind = "apiextensions.k8s.io/v1", "CustomResourceDefinition"
			crdText, err := yaml.Marshal(crd)
			g.Expect(err).To(Succeed())
			g.Expect(os.CopyFS(dir, fstest.MapFS{
				"go.mod":                        {Data: []byte("module example.com/market\n")},
				"cmd/keeper/main.go":            {Data: []byte("package main\n\nimport _ \"k8s.io/client-go/rest\"\n")},
				"deploy/all.yaml":               {Data: append(crdText, keeperInstall+tc.installed...)},
				"config/samples/fish.yaml":      {Data: []byte(stallSample)},
				"config/webhook/manifests.yaml": {Data: []byte(tc.beside)},
			})).To(Succeed())
			cfg := audit.Config{Project: dir, Samples: []string{filepath.Join(dir, "config", "samples")}, Operator: keeperWith(panicsAlways)}
			r, _ := audit.Run(report.WithPages(t.Context(), t.TempDir()), c, cfg)
			g.Expect(r).To(tc.want, r.Terminal())
		})
	}
}
