package objdiff

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/yaml"
)

func TestChanges(t *testing.T) {
	const secret = "apiVersion: v1, kind: Secret, "
	for name, c := range map[string]struct{ before, after, want string }{
		"nothing":     {"a: [{name: x}], metadata: {resourceVersion: '1'}", "a: [{name: x}], metadata: {resourceVersion: '2'}", ""},
		"by key":      {"c: [{type: A, s: 1}, {type: B, s: 1}]", "c: [{type: B, s: 2}]", `c[type=A].s: 1 -> (none) c[type=A].type: "A" -> (none) c[type=B].s: 1 -> 2`},
		"new order":   {"e: [{name: a}, {name: b}]", "e: [{name: b}, {name: a}]", `e[order]: "name=a name=b" -> "name=b name=a"`},
		"equal names": {"m: [{name: a, port: 1}, {name: a, port: 2, v: 1}]", "m: [{name: a, port: 1}, {name: a, port: 2, v: 2}]", "m[port=2].v: 1 -> 2"},
		"no keys":     {"args: [a, b]", "args: [a, <c>]", `args[1]: "b" -> "<c>"`},
		"new map":     {"", "status: {ready: 2, c: [{type: A}], l: [1], e: {}}", `status.c[type=A].type: (none) -> "A" status.e: (none) -> {} status.l: (none) -> [1] status.ready: (none) -> 2`},
		"new type":    {"a: [{name: x}]", "a: 1", `a: [{"name":"x"}] -> 1`},
		"null":        {"a: null", "", ""},
		"secret": {secret + "data: {p: b2xk}", secret + "data: {p: bmV3}, metadata: {annotations: {copy: new}}",
			"data.p: (a secret) -> (a new secret) metadata.annotations.copy: (none) -> (a new secret)"},
		"deleted secret": {secret + "data: {p: b2xk}", "", `apiVersion: "v1" -> (none) data.p: (a secret) -> (none) kind: "Secret" -> (none)`},
	} {
		var before, after map[string]any
		g := NewWithT(t)
		g.Expect(yaml.Unmarshal([]byte("{"+c.before+"}"), &before)).To(Succeed())
		g.Expect(yaml.Unmarshal([]byte("{"+c.after+"}"), &after)).To(Succeed())
		g.Expect(fmt.Sprint(Changes(before, after))).To(Equal("["+c.want+"]"), name)
	}
}
