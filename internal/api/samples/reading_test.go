package samples

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	. "github.com/onsi/gomega"
)

func TestNoSampleIsDroppedInSilence(t *testing.T) {
	north, south := doc("Stall", "north", ""), doc("Stall", "south", "")
	flow := "{apiVersion: fair.example.com/v1, kind: Stall, metadata: {name: south}}\n"
	for what, c := range map[string]struct{ file, text, refusal string }{
		"subdirectory":      {file: "v2/deep/south.yaml", text: south},
		"JSON array":        {file: "south.json", text: `[{"apiVersion": "fair.example.com/v1", "kind": "Stall", "metadata": {"name": "south"}}]`},
		"YAML sequence":     {file: "south.yaml", text: "- {op: remove, path: /spec}\n- " + flow},
		"missing separator": {file: "south.yaml", text: south + north[len("---\n"):], refusal: "south.yaml: lines 3 and 7 belong to two"},
		"two in braces":     {file: "south.yaml", text: flow + flow, refusal: "south.yaml: lines 1 and 2 belong to two"},
		"two indented":      {file: "south.yaml", text: "# both\n  kind: A\n  spec:\n    kind: B\n  kind: C", refusal: "lines 2 and 5 belong to two"},
		"misspelt kind":     {file: "south.yaml", text: strings.Replace(south, "kind", "Kind", 1), refusal: "south.yaml: an object of"},
	} {
		t.Run(what, func(t *testing.T) {
			g, dir := NewWithT(t), t.TempDir()
			g.Expect(os.CopyFS(dir, fstest.MapFS{"north.yaml": {Data: []byte(north)}, c.file: {Data: []byte(c.text)}})).To(Succeed())
			all, err := Read(t.Context(), []string{dir}, nil, nil)
			if c.refusal != "" {
				g.Expect(err).To(MatchError(ContainSubstring(c.refusal)))
				return
			}
			g.Expect(all, err).To(HaveExactElements(HaveField("GetName()", "north"), HaveField("GetName()", "south")))
		})
	}
}

func many(count int, kind string) string {
	var text strings.Builder
	for i := range count {
		text.WriteString(doc(kind, fmt.Sprint(strings.ToLower(kind), i), "spec: {login: secret0}"))
	}
	return text.String()
}

func TestVeryManySamplesAreGroupedOrRefused(t *testing.T) {
	g := NewWithT(t)
	dir := write(t, map[string]string{"stalls.yaml": many(MaxObjects-1, "Stall"), "login.yaml": many(1, "Secret")})
	all, err := Read(t.Context(), []string{dir}, nil, nil)
	g.Expect(err).To(Succeed())
	grouped, err := Group(t.Context(), all, isCustom)
	g.Expect(len(grouped), err).To(Equal(MaxObjects - 1))
	g.Expect(grouped[len(grouped)-1].Needs).To(HaveLen(1))

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = Group(ended, all, isCustom)
	g.Expect(err).To(MatchError(context.Canceled))
	_, err = Read(ended, []string{dir}, nil, nil)
	g.Expect(err).To(MatchError(context.Canceled))

	_, err = Read(t.Context(), []string{write(t, map[string]string{"a.yaml": many(1, "Kiosk")}), dir}, nil, nil)
	g.Expect(err).To(MatchError(ContainSubstring("the limit for all samples is 10000")))

	// Each sample gets every object of a file that has no sample.
	all, err = Read(t.Context(), []string{write(t, map[string]string{"a.yaml": many(1001, "Stall"), "b.yaml": many(1001, "Secret")})}, nil, nil)
	g.Expect(err).To(Succeed())
	_, err = Group(t.Context(), all, isCustom)
	g.Expect(err).To(MatchError(ContainSubstring("more than 1000000 times")))
}
