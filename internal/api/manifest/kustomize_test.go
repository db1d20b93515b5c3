package manifest

import (
	"context"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/host/binaries"
)

const lamp = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: lamp}\ndata: {colour: red}\n"

func project(t *testing.T, files map[string]string) (string, fs.FS) {
	dir, fsys := t.TempDir(), fstest.MapFS{}
	for name, text := range files {
		fsys[name] = &fstest.MapFile{Data: []byte(text)}
	}
	NewWithT(t).Expect(os.CopyFS(dir, fsys)).To(Succeed())
	return dir, fsys
}

func withKubectl(t *testing.T) context.Context {
	if testing.Short() {
		t.Skip("it needs kubectl")
	}
	s, err := settings.Read()
	NewWithT(t).Expect(err).To(Succeed())
	finder, err := binaries.NewFinder(&envtest.Environment{}, s, "")
	NewWithT(t).Expect(err).To(Succeed())
	return WithKubectl(t.Context(), func() string { return finder.FindKubectl(t.Context()).Path })
}

func TestADirectoryGivesWhatItsKustomizationBuilds(t *testing.T) {
	g, ctx := NewWithT(t), withKubectl(t)
	dir, fsys := project(t, map[string]string{
		"patched/lamp.yaml":          lamp,
		"patched/kustomization.yaml": "\ufeffresources: [lamp.yaml]\r\npatches:\r\n- {path: edits/blue.yaml, target: {kind: ConfigMap}}\r\n",
		"patched/edits/blue.yaml":    "- {op: replace, path: /data/colour, value: blue}",
		"overlay/kustomization.yml":  "resources: [../patched]",
		"bare/Kustomization":         "resources: [bases/lamp.yaml]\npatches:\n# none yet",
		"bare/bases/lamp.yaml":       lamp,
	})
	for name, colour := range map[string]string{"patched": "blue", "overlay": "blue", "bare": "red", "patched/lamp.yaml": "red"} {
		g.Expect(Read(ctx, filepath.Join(dir, name))).To(ConsistOf(HaveField("JSON", ContainSubstring(colour))), name)
	}
	files, err := InFS(fsys, "patched")
	g.Expect(files, err).To(HaveLen(1))
	g.Expect(files[0].Read(ctx)).To(ContainSubstring("colour: blue"))
}

func TestAKustomizationThatOnlyListsFilesIsNotBuilt(t *testing.T) {
	dir, _ := project(t, map[string]string{"a.yaml": lamp, "b.yaml": lamp, "kustomization.yaml": "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\nresources: [./a.yaml]"})
	NewWithT(t).Expect(Read(t.Context(), dir)).To(HaveExactElements(HaveField("Unlisted", false), HaveField("Unlisted", true)))
}

func TestNothingRemoteIsFetched(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("%s was fetched", r.URL) }))
	defer server.Close()
	for _, text := range []string{"resources: ['" + server.URL + "/a.yaml']", "bases: ['" + server.URL + "/a/b.git//c']", "patches: [{path: '" + server.URL + "/p.yaml'}]"} {
		dir, _ := project(t, map[string]string{"kustomization.yaml": "resources: [base]", "base/kustomization.yaml": text})
		_, err := Read(t.Context(), dir)
		NewWithT(t).Expect(err).To(MatchError(And(ContainSubstring("base/kustomization.yaml names "+server.URL), ContainSubstring("name the files"))))
		NewWithT(t).Expect(err).NotTo(MatchError(fs.ErrNotExist))
	}
}

func TestReadObeysGeneratorsAndANamespace(t *testing.T) {
	ctx := withKubectl(t)
	for fields, want := range map[string]string{
		"secretGenerator: [{name: key, literals: [a=b]}]": `"kind":"Secret"`,
		"namespace: fair": `"namespace":"fair"`,
		"namePrefix: my-": `"name":"my-lamp"`,
	} {
		dir, _ := project(t, map[string]string{"lamp.yaml": lamp, "kustomization.yaml": "resources: [lamp.yaml]\n" + fields})
		NewWithT(t).Expect(Read(ctx, dir)).To(ContainElement(HaveField("JSON", ContainSubstring(want))))
	}
}

func TestAliasesAreCheckedBeforeKustomizeExpandsThem(t *testing.T) {
	bomb := lamp + "text: &text " + strings.Repeat("x", 1<<16) + "\nuses: [" + strings.Repeat("*text, ", 100) + "]\n"
	for _, text := range []string{"resources: [deep/bomb.yaml]", "patches: [{path: deep/bomb.yaml}]", fmt.Sprintf("patches: [{patch: %q}]", bomb)} {
		dir, _ := project(t, map[string]string{"kustomization.yaml": "resources: [base]", "base/kustomization.yaml": text, "base/deep/bomb.yaml": bomb})
		_, err := Read(t.Context(), dir)
		NewWithT(t).Expect(err).To(MatchError(MatchRegexp("(?s)building .*aliases expand it")))
	}
}
