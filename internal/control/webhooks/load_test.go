package webhooks

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/control/blueprint"
)

const clean = `apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: hooks
webhooks:
- name: a.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {namespace: system, name: hooks, path: /a}}
`

func load(t *testing.T, files ...string) (blueprint.Webhooks, string, error) {
	dir := t.TempDir()
	for i, text := range files {
		NewWithT(t).Expect(os.WriteFile(filepath.Join(dir, fmt.Sprintf("file-%d.yaml", i)), []byte(text), 0o600)).To(Succeed())
	}
	var log strings.Builder
	ctx := logr.NewContext(t.Context(), logs.Lines(0, func(line string) { log.WriteString(line) }))
	w, err := Load(ctx, envtest.WebhookInstallOptions{Paths: []string{dir}})
	return w, log.String(), err
}

func TestUntidyDirectoriesGiveTheSame(t *testing.T) {
	g := NewWithT(t)
	want, _, _ := load(t, clean)
	g.Expect(want.Mutating).To(HaveLen(1))
	head := clean[:strings.Index(clean, "webhooks:")]
	for name, files := range map[string][]string{
		"BOM and CRLF":   {"\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n")},
		"from a cluster": {strings.Replace(clean, "  name: hooks\n", "  name: hooks\n  uid: a\n  resourceVersion: '7'\n", 1)},
		"twice":          {clean, clean},
		"patches":        {clean, head, head + "webhooks: [{name: a.example.com, namespaceSelector: {}}]", "- op: remove\n  path: /a", "resources: [a.yaml]"},
	} {
		got, _, err := load(t, files...)
		g.Expect(got, err).To(Equal(want), name)
	}
}

func TestWhatWouldBeLeftOutIsRefused(t *testing.T) {
	g := NewWithT(t)
	_, _, err := load(t, clean, strings.Replace(clean, "/a", "/b", 1))
	g.Expect(err).To(MatchError(MatchRegexp("file-1.yaml.*differs.*file-0.yaml")))

	options := envtest.WebhookInstallOptions{Paths: []string{t.TempDir()}}
	g.Expect(Load(t.Context(), options)).Error().To(MatchError(MatchRegexp(options.Paths[0] + ".*IgnoreErrorIfPathMissing")))
	options.IgnoreErrorIfPathMissing = true
	g.Expect(Load(t.Context(), options)).To(HaveField("Mutating", BeEmpty()))
}

func TestErrorsNameTheFile(t *testing.T) {
	for want, text := range map[string]string{
		"v1beta1":             strings.Replace(clean, "/v1", "/v1beta1", 1),
		"Helm template":       strings.Replace(clean, "name: hooks", `name: "{{ .Release.Name }}"`, 1),
		"lacks metadata.name": strings.Replace(clean, "name: hooks", "labels: {}", 1),
		"lacks clientConfig":  clean[:strings.Index(clean, "  clientConfig")],
		"broken YAML":         clean + "\t[",
	} {
		_, _, err := load(t, text)
		NewWithT(t).Expect(err).To(MatchError(MatchRegexp("file-0.yaml.*" + want)))
	}
}
