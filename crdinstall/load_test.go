package crdinstall_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"golang.org/x/text/encoding/unicode"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/testkit"
)

type crd = apiextensionsv1.CustomResourceDefinition

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func asYAML(v any) string { return string(must(yaml.Marshal(v))) }

func files(namesAndTexts ...string) fstest.MapFS {
	fsys := fstest.MapFS{}
	for i := 0; i < len(namesAndTexts); i += 2 {
		fsys[namesAndTexts[i]] = &fstest.MapFile{Data: []byte(namesAndTexts[i+1])}
	}
	return fsys
}

func load(sources ...crdinstall.Source) (crds []*crd, warnings string, err error) {
	ctx := logr.NewContext(context.Background(), logs.Lines(0, func(line string) { warnings += line + "\n" }))
	loaded, err := crdinstall.Load(ctx, sources...)
	for _, one := range loaded {
		crds = append(crds, one.Object)
	}
	return crds, warnings, err
}

func failWith(texts ...string) OmegaMatcher {
	var all []OmegaMatcher
	for _, text := range texts {
		all = append(all, ContainSubstring(text))
	}
	return MatchError(And(all...))
}

var (
	apple = testkit.CRD("fruit.example.com", "Apple")
	pear  = testkit.CRD("fruit.example.com", "Pear")
)

// asStored is what kubectl get prints.
func asStored(c *crd) *crd {
	c = c.DeepCopy()
	c.UID, c.ResourceVersion, c.Generation = "uid", "7", 3
	c.Annotations = map[string]string{"kubectl.kubernetes.io/last-applied-configuration": "{}"}
	c.Status.StoredVersions = []string{"v1"}
	return c
}

// save writes CRDs in one of the ways that people have them.
func save(random *rand.Rand, crds []*crd) (extension, text string) {
	pick := func(options ...string) string { return options[random.IntN(len(options))] }
	var docs []any
	for _, c := range crds {
		if random.IntN(2) == 0 {
			c = asStored(c)
		}
		docs = append(docs, c)
		if random.IntN(3) == 0 {
			docs = append(docs, map[string]any{"apiVersion": "v1", "kind": pick("ConfigMap", "AllowList"), "data": map[string]string{"a": "{{ .Values.b }}\n---\n"}})
		}
	}
	for random.IntN(3) == 0 {
		docs = []any{map[string]any{"apiVersion": "v1", "kind": "List", "items": docs}}
	}
	extension = pick(".yaml", ".yml", ".YAML", ".Yml", ".json", ".JSON")
	isJSON := strings.EqualFold(extension, ".json")
	for i, doc := range docs {
		switch {
		case isJSON:
			text += string(must(json.MarshalIndent(doc, "", pick("", "  ", "\t")))) + pick("\n", "\n\n")
		case i == 0:
			text += pick("", "---\n", "# a licence\n\n---\n", "\n\n") + asYAML(doc)
		default:
			text += pick("---\n", "--- # next\n", "---\n---\n", "---\n# only a comment\n---\n", "...\n---\n", "---  \n", "---\nnull\n---\n") + asYAML(doc)
		}
	}
	text = strings.TrimSuffix(text, pick("\n", ""))
	text = strings.ReplaceAll(text, "\n", pick("\n", "\r\n"))
	switch random.IntN(4) {
	case 0:
		text = "\uFEFF" + text
	case 1: // PowerShell's >
		text = must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text))
	}
	return extension, text
}

func TestAnySavingLoadsAsTheCleanFile(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		fsys := files("kustomization.yaml", "resources: [a.yaml]", "patch.yaml", "- op: add", "README.md", "{{", "._a.yaml", "\x00", "sub.yaml/x.yaml", "{{", "empty.yml", "")
		var want []*crd
		for file := range 1 + random.IntN(3) {
			var crds []*crd
			for range 1 + random.IntN(3) {
				c := testkit.CRD("example.com", fmt.Sprintf("Kind%dx", len(want)))
				c.Spec.Versions[0].Schema.OpenAPIV3Schema.Description = "Zürich\n---\nlike {{ .Values.x }}\n"
				crds, want = append(crds, c), append(want, c)
			}
			extension, text := save(random, crds)
			fsys[fmt.Sprint(file, extension)] = &fstest.MapFile{Data: []byte(text)}
		}
		got, warnings, err := load(crdinstall.FS(fsys))
		g := NewWithT(t)
		g.Expect(err).NotTo(HaveOccurred(), "seed %d", seed)
		g.Expect(got).To(Equal(want), "seed %d", seed)
		g.Expect(warnings).To(BeEmpty())
	}
}

func TestBadFilesAreNamed(t *testing.T) {
	clean := asYAML(apple)
	for text, cause := range map[string]string{
		clean + "  - [":                                                       "broken YAML",
		clean + "---\nkind: [\n":                                              "document 2",
		`{"kind": "CustomResourceDefinition",`:                                "broken",
		strings.Replace(clean, "io/v1", "io/v1beta1", 1):                      "v1beta1",
		"{{- if .Values.crds }}\n" + clean + "{{- end }}\n":                   "Helm template",
		strings.Replace(clean, "name: apples", "name: {{ .Values.name }}", 1): "Helm template",
		strings.Replace(clean, "\nmetadata:\n", "\nmetadata:\n  labels: {app: '{{ .Release.Name }}'}\n", 1): "Helm template",
		strings.Replace(clean, "served: true", "served: maybe", 1):                                          "served",
		clean[:strings.Index(clean, "\n  versions:")]:                                                       "lacks spec.versions",
		"kind: ConfigMap": "no CRD found",
		strings.ReplaceAll(clean+"---\n"+clean, "\n", "\r"): "bare CR",
	} {
		_, _, err := load(crdinstall.FS(files("crds/bad.yaml", text), "crds/bad.yaml"))
		NewWithT(t).Expect(err).To(failWith("crds/bad.yaml", cause), text)
	}
}

func TestPaths(t *testing.T) {
	g, dir := NewWithT(t), t.TempDir()
	g.Expect(testkit.WriteCRDs(dir, pear, apple)).To(Succeed())
	g.Expect(load(crdinstall.Paths(dir))).To(Equal([]*crd{apple, pear}))
	g.Expect(load(crdinstall.Without(crdinstall.Paths(dir), apple.Name))).To(Equal([]*crd{pear}))
	_, _, err := load(crdinstall.Without(crdinstall.Paths(dir), "plums"))
	g.Expect(err).To(failWith("plums", apple.Name))

	missing, empty := filepath.Join(dir, "missing"), t.TempDir()
	_, _, err = load(crdinstall.Paths(missing))
	g.Expect(err).To(And(MatchError(os.ErrNotExist), failWith(missing)))
	crds, warnings, err := load(crdinstall.Optional(crdinstall.Paths(missing, empty, dir)))
	g.Expect(crds, err).To(HaveLen(2))
	g.Expect(warnings).To(And(ContainSubstring(missing), ContainSubstring(empty)))

	large := filepath.Join(empty, "large.yaml")
	g.Expect(os.WriteFile(large, nil, 0o600)).To(Succeed())
	g.Expect(os.Truncate(large, 10<<30)).To(Succeed())
	_, _, err = load(crdinstall.Paths(empty))
	g.Expect(err).To(failWith(large, "64 MiB"))
}

func TestDuplicates(t *testing.T) {
	g, other := NewWithT(t), apple.DeepCopy()
	other.Spec.Scope = apiextensionsv1.ClusterScoped
	fsys := files("a.yaml", asYAML(apple), "same.yaml", asYAML(asStored(apple)), "other.yaml", asYAML(other))
	g.Expect(load(crdinstall.FS(fsys, "a.yaml", "same.yaml"), crdinstall.Objects(apple))).To(Equal([]*crd{apple}))
	_, _, err := load(crdinstall.FS(fsys, "a.yaml"), crdinstall.FS(fsys, "o*"))
	g.Expect(err).To(failWith("a.yaml", "other.yaml", "Without"))
	g.Expect(load(crdinstall.Without(crdinstall.FS(fsys, "a.yaml"), apple.Name), crdinstall.FS(fsys, "o*"))).To(Equal([]*crd{other}))
	labelled := apple.DeepCopy()
	labelled.Labels = map[string]string{"generator": "v2"}
	g.Expect(load(crdinstall.Objects(apple, labelled))).To(Equal([]*crd{labelled}))
}

func TestLargeFilesLoadAlikeFromTheCache(t *testing.T) {
	g, dir, cache := NewWithT(t), t.TempDir(), t.TempDir()
	t.Setenv("STEADYENV_CACHE", cache)
	huge := testkit.HugeCRD("example.com", "Huge")
	for _, scope := range []apiextensionsv1.ResourceScope{apiextensionsv1.NamespaceScoped, apiextensionsv1.NamespaceScoped, apiextensionsv1.ClusterScoped} {
		huge.Spec.Scope = scope
		g.Expect(testkit.WriteCRDs(dir, huge)).To(Succeed())
		g.Expect(load(crdinstall.Paths(dir))).To(Equal([]*crd{huge}))
	}
	g.Expect(filepath.Glob(cache + "/*/*")).To(HaveLen(2))
}

func TestModule(t *testing.T) {
	g, dir := NewWithT(t), t.TempDir()
	g.Expect(os.CopyFS(dir, files(
		"user/go.mod", "module example.com/user\ngo 1.25\nrequire example.com/fruit v1.0.0\nreplace example.com/fruit => ../fruit\n",
		"user/main.go", "package main\nimport _ \"example.com/fruit\"\nfunc main() {}\n",
		"fruit/go.mod", "module example.com/fruit\ngo 1.25\n", "fruit/fruit.go", "package fruit\n", "fruit/config/crd/apple.yaml", asYAML(apple),
	))).To(Succeed())
	t.Chdir(filepath.Join(dir, "user"))
	t.Setenv("STEADYENV_OFFLINE", "1")
	g.Expect(load(crdinstall.Module("example.com/fruit", "config/crd"))).To(Equal([]*crd{apple}))
	g.Expect(exec.Command("go", "mod", "vendor").CombinedOutput()).To(BeEmpty())
	g.Expect(load(crdinstall.Module("example.com/fruit", "config/crd"))).To(Equal([]*crd{apple}))

	for cause, source := range map[string]crdinstall.Source{
		"go.mod must require it": crdinstall.Module("example.com/unknown", "."),
		"module -u":              crdinstall.Module("-u", "."),
		"outside the module":     crdinstall.Module("example.com/fruit", "../user"),
	} {
		_, _, err := load(source)
		g.Expect(err).To(failWith(cause))
	}
}

func FuzzLoad(f *testing.F) {
	f.Setenv("STEADYENV_CACHE", "off")
	for seed := range uint64(20) {
		_, text := save(rand.New(rand.NewPCG(seed, 0)), []*crd{apple, pear})
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		g := NewWithT(t)
		crds, _, err := load(crdinstall.FS(files("a.yaml", text), "a.yaml"))
		if err != nil {
			g.Expect(err).To(failWith("a.yaml"))
			return
		}
		g.Expect(crds).NotTo(BeEmpty())
		g.Expect(load(crdinstall.Objects(crds...))).To(HaveLen(len(crds)))
	})
}

func TestGeneratedStubsArePassedOver(t *testing.T) {
	const head = "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\n"
	log := gbytes.NewBuffer() // files are read concurrently
	ctx := logr.NewContext(t.Context(), logs.Lines(0, func(line string) { fmt.Fprintln(log, line) }))
	whole := head + "metadata: {name: kettles.example.com}\nspec: {group: example.com, names: {kind: Kettle, plural: kettles}, versions: [{name: v1}]}"
	crds, err := crdinstall.Load(ctx, crdinstall.FS(fstest.MapFS{
		"_.yaml":        {Data: []byte(head + `spec: {group: "", names: {kind: "", plural: ""}, scope: "", versions: null}`)},
		"_kettles.yaml": {Data: []byte(strings.NewReplacer("example.com,", `"",`, "example.com", "").Replace(whole))},
		"kettles.yaml":  {Data: []byte(whole)},
	}))
	NewWithT(t).Expect(crds, err).To(ConsistOf(HaveField("Origin", "kettles.yaml")))
	NewWithT(t).Expect(string(log.Contents())).To(And(MatchRegexp(`warning: _\.yaml: [^"]*stub`), ContainSubstring("warning: _kettles.yaml")))
}
