package objdiff

import (
	"encoding/json"
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
)

func TestFields(t *testing.T) {
	var before, after map[string]any
	g := NewWithT(t)
	g.Expect(json.Unmarshal([]byte(`{"metadata":{"resourceVersion":"1"},"spec":{"ports":[{"name":"a"},{"name":"b"}],"gone":1}}`), &before)).To(Succeed())
	g.Expect(json.Unmarshal([]byte(`{"metadata":{"resourceVersion":"2"},"spec":{"ports":[{"name":"a"},{"name":"c"}],"new":true}}`), &after)).To(Succeed())
	g.Expect(fmt.Sprint(Fields(before, after))).To(Equal(`[spec.gone: 1 -> (none) spec.new: (none) -> true spec.ports[1].name: "b" -> "c"]`))
	g.Expect([]bool{Within("a.b[0]", "a.b"), Within("a.bc", "a.b")}).To(Equal([]bool{true, false}))
}
