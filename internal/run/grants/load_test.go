package grants

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
)

const clean = "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\nmetadata: {name: reader}\nrules: [{apiGroups: [''], resources: [pods], verbs: [get]}]\n"

func load(t *testing.T, text string) ([]*Object, error) {
	file := filepath.Join(t.TempDir(), "rbac.yaml")
	NewWithT(t).Expect(os.WriteFile(file, []byte(text), 0o600)).To(Succeed())
	return Load(logr.NewContext(t.Context(), logr.Discard()), []string{file})
}

func TestLoadPassesOverWhatIsNoRBAC(t *testing.T) {
	for _, other := range []string{
		"apiVersion: iam.example.com/v1\nkind: ServiceAccount\nmetadata: {name: a}",
		"apiVersion: iam.example.com/v1\nkind: Role\nmetadata: {name: a}",
		"apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRoleBinding\nmetadata: {name: patched}\nsubjects: []",
	} {
		NewWithT(t).Expect(load(t, clean+"---\n"+other)).To(ConsistOf(HaveField("Name", "reader")))
	}
}

func TestLoadErrorsNameTheFile(t *testing.T) {
	for want, text := range map[string]string{
		"v1beta1":       strings.Replace(clean, "/v1", "/v1beta1", 1),
		"Helm template": strings.Replace(clean, "pods", "'{{ .Values.kind }}'", 1),
		"not a valid":   strings.Replace(clean, "[get]", "get", 1),
	} {
		NewWithT(t).Expect(load(t, text)).Error().To(MatchError(MatchRegexp("rbac.yaml.*" + want)))
	}
}

func TestDifferingDuplicatesAreRefused(t *testing.T) {
	for other, want := range map[string]OmegaMatcher{clean: Succeed(), strings.Replace(clean, "pods", "secrets", 1): MatchError(ContainSubstring("differs"))} {
		shipped, err := load(t, clean+"---\n"+other)
		NewWithT(t).Expect(err).To(Succeed())
		_, _, err = Resolve(shipped, Identity{})
		NewWithT(t).Expect(err).To(want)
	}
}

// In a project of "kubebuilder init --namespaced", only the Role has its final namespace.
func TestABindingJoinsTheRoleOfANamespacedScaffold(t *testing.T) {
	g := NewWithT(t)
	shipped, err := load(t, `apiVersion: v1
kind: ServiceAccount
metadata: {name: manager, namespace: system}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: manager, namespace: fair-system}, rules: []}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: manager}, roleRef: {kind: Role, name: manager},
  subjects: [{kind: ServiceAccount, name: manager}]}`)
	g.Expect(err).To(Succeed())
	id, all, err := Resolve(shipped, Identity{})
	g.Expect(err).To(Succeed())
	g.Expect(only(all, (*Object).isBinding)).To(ConsistOf(And(HaveField("Namespace", "fair-system"), HaveField("Subjects", ConsistOf(id.subject())))))
}
