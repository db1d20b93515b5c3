package project

import (
	"context"
	"maps"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/api/manifest"
	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/host/binaries"
)

// files is a repository, by each file's path. An empty text stands for no file.
type files map[string]string

func (f files) with(changes files) files {
	changed := maps.Clone(f)
	maps.Copy(changed, changes)
	return changed
}

func (f files) write(t *testing.T) string {
	dir, fsys := t.TempDir(), fstest.MapFS{}
	for name, text := range f {
		if text != "" {
			fsys[name] = &fstest.MapFile{Data: []byte(text)}
		}
	}
	NewWithT(t).Expect(os.CopyFS(dir, fsys)).To(Succeed())
	return dir
}

func (f files) open(t *testing.T) (*Project, error) {
	return Open(withKubectl(t), f.write(t), Options{})
}

func (f files) mustOpen(t *testing.T) *Project {
	t.Helper()
	p, err := f.open(t)
	NewWithT(t).Expect(err).To(Succeed())
	return p
}

func withKubectl(t *testing.T) context.Context {
	return manifest.WithKubectl(t.Context(), func() string {
		if testing.Short() {
			t.Skip("it needs kubectl")
		}
		s, _ := settings.Read()
		finder, err := binaries.NewFinder(&envtest.Environment{}, s, "")
		NewWithT(t).Expect(err).To(Succeed())
		return finder.FindKubectl(t.Context()).Path
	})
}

const (
	goMod      = "module example.com/fair/v2\n\ngo 1.25\n"
	clientMain = "package main\n\nimport _ \"k8s.io/client-go/rest\"\n"
	kioskCRD   = `---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: kiosks.fair.example.com
spec:
  group: fair.example.com
  names: {kind: Kiosk, plural: kiosks}
  scope: Namespaced
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          status: {type: object}
          spec:
            type: object
            required: [size, roof]
            properties: {size: {type: integer, minimum: 2}, roof: {type: string, enum: [flat, steep]}, login: {type: string}, sign: {type: string}}
`
)

// roles returns an account in the namespace fair, which may do anything with Kiosks and has further rules.
func roles(account string, rules ...string) string {
	rules = append(rules, "{apiGroups: [fair.example.com], resources: [kiosks, kiosks/status], verbs: ['*']}")
	return strings.NewReplacer("NAME", account, "RULES", strings.Join(rules, ", ")).Replace(`---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: NAME}, rules: [RULES]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: NAME},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: NAME}, subjects: [{kind: ServiceAccount, name: NAME, namespace: fair}]}
`)
}

// deployment returns one in the namespace fair, whose account has its name.
func deployment(name, podSpec string) string {
	return strings.NewReplacer("NAME", name, "SPEC", podSpec).Replace(`---
apiVersion: apps/v1
kind: Deployment
metadata: {name: NAME, namespace: fair}
spec:
  selector: {matchLabels: {app: NAME}}
  template:
    metadata: {labels: {app: NAME}}
    spec: {serviceAccountName: NAME, SPEC}
`)
}

// webhookOf returns a webhook for Kiosks, and its Service in front of a Deployment.
func webhookOf(workload string) string {
	return strings.ReplaceAll(`---
{apiVersion: v1, kind: Service, metadata: {name: hooks, namespace: fair}, spec: {selector: {app: NAME}, ports: [{port: 443, targetPort: 9444}]}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: fair}
webhooks:
- name: kiosks.fair.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {name: hooks, namespace: fair, path: /validate}}
  rules: [{apiGroups: [fair.example.com], apiVersions: [v1], operations: [CREATE], resources: [kiosks]}]
`, "NAME", workload)
}

// shipping returns a repository whose install is one file, with the operator's pod spec and further objects.
func shipping(podSpec string, more ...string) files {
	return files{
		"go.mod": goMod, "cmd/keeper/main.go": clientMain,
		"deploy/all.yaml": kioskCRD + roles("keeper") + deployment("keeper", podSpec) + strings.Join(more, ""),
	}
}

const plainPod = "containers: [{name: main, image: example.com/keeper:1}]"

func kiosk(name, spec string) string {
	return "---\napiVersion: fair.example.com/v1\nkind: Kiosk\nmetadata: {name: " + name + "}\nspec: {" + spec + "}\n"
}
