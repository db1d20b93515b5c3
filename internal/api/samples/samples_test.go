package samples

import (
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func write(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		NewWithT(t).Expect(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)).To(Succeed())
	}
	return dir
}

func doc(kind, name, rest string) string {
	version := "fair.example.com/v1"
	if kind == "Secret" {
		version = "v1"
	}
	return "---\napiVersion: " + version + "\nkind: " + kind + "\nmetadata: {name: " + name + ", uid: old}\n" + rest + "\n"
}

func isCustom(o Object) bool { return o.GetKind() != "Secret" }

func TestSamplesThatBelongTogetherAndAlternatives(t *testing.T) {
	g := NewWithT(t)
	all, err := Read(t.Context(), []string{write(t, map[string]string{
		"clerk.yaml":  doc("Clerk", "ann", "spec: {kiosk: north}"),
		"large.yaml":  doc("Kiosk", "north", "spec: {login: login}") + doc("Secret", "login", ""),
		"shared.yaml": doc("Secret", "licence", ""),
		"small.yaml":  doc("Secret", "login", "") + doc("Kiosk", "north", "spec: {login: login}\nstatus: {size: 1}"),
	})}, nil, nil)
	g.Expect(err).To(Succeed())
	needs := map[string][]string{}
	grouped, err := Group(t.Context(), all, isCustom)
	g.Expect(err).To(Succeed())
	for _, s := range grouped {
		g.Expect(s.Object.Object).NotTo(HaveKey("status"))
		g.Expect(s.GetUID()).To(BeEmpty())
		for _, o := range s.Needs {
			needs[s.Name] = append(needs[s.Name], filepath.Base(o.File)+" "+o.GetName())
		}
	}
	g.Expect(needs).To(Equal(map[string][]string{
		"Clerk ann":                 {"large.yaml login", "large.yaml north", "shared.yaml licence"},
		"Kiosk north in large.yaml": {"large.yaml login", "shared.yaml licence"},
		"Kiosk north in small.yaml": {"small.yaml login", "shared.yaml licence"},
	}))
}

func TestBadSamplesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"# nothing\n":                      "has no Kubernetes object",
		"kind: [":                          "broken YAML",
		"kind: Kiosk\nmetadata: {name: 7}": "its metadata is not valid",
	} {
		file := filepath.Join(write(t, map[string]string{"a.yaml": text}), "a.yaml")
		_, err := Read(t.Context(), []string{file}, nil, nil)
		NewWithT(t).Expect(err).To(MatchError(And(ContainSubstring(file), ContainSubstring(want))))
	}
}

func TestAWholeNumberOfAGoObjectIsAnInteger(t *testing.T) {
	kiosk := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "fair.example.com/v1", "kind": "Kiosk", "metadata": map[string]any{"name": "a"}, "size": 1.0,
	}}
	NewWithT(t).Expect(Read(t.Context(), nil, []client.Object{kiosk}, runtime.NewScheme())).
		To(ConsistOf(HaveField("Object", HaveKeyWithValue("size", int64(1)))))
}
