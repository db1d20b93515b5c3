package manifest

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestLimitsHoldForEveryShape(t *testing.T) {
	g := NewWithT(t)
	aliased := "text: &text " + strings.Repeat("x", 1<<20) + "\nuses:\n" + strings.Repeat("- *text\n", 70)
	doubling := "a0: &a0 [x, x]\n"
	for i := range 80 {
		doubling += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	spread := strings.Repeat("---\ntext: &text "+strings.Repeat("x", 1<<14)+"\nuses: ["+strings.Repeat("*text, ", 60)+"]\n", 100)
	for _, text := range []string{aliased, doubling, spread} {
		g.Expect(Parse([]byte(text))).Error().To(MatchError(ContainSubstring("aliases expand it")))
	}
	lists := strings.Repeat(`{"kind":"List","items":[`, 200) + strings.Repeat("]}", 200)
	g.Expect(Parse([]byte(lists))).Error().To(MatchError(ContainSubstring("levels deep")))

	usual := "kind: A\nfirst: &same {a: '" + strings.Repeat("{[", 300) + "'}\nsecond: *same\n"
	g.Expect(Parse([]byte(usual))).To(HaveLen(1))
}

func FuzzSelect(f *testing.F) {
	f.Add([]byte("apiVersion: v1\nkind: A\nmetadata: &m {name: a, uid: b}\nspec: *m"))
	f.Add([]byte(`{"kind":"AList","apiVersion":"v1","items":[{"metadata":{"name":"{{ .Values.a }}"}}]}`))
	kind := Kind{GroupVersionKind: schema.GroupVersionKind{Version: "v1", Kind: "A"}, Fragment: func(Object) string { return "" }}
	f.Fuzz(func(t *testing.T, data []byte) {
		objects, _, _ := Select(data, kind)
		for _, o := range objects {
			if o.Kind != "A" || o.Meta.UID != "" || !json.Valid(o.JSON) || len(o.JSON) > 8*(1<<20+aliasGrowth*len(data)) {
				t.Errorf("%q gave %+v", data, o)
			}
		}
	})
}
