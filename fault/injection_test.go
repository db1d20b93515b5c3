package fault

import (
	"reflect"
	"testing"
	"time"

	. "github.com/onsi/gomega"
)

func TestAFaultIsSpelledInGo(t *testing.T) {
	g := NewWithT(t)
	g.Expect(literal(reflect.ValueOf(At{Match: Match{Verb: "create", Name: `a"b`}, Nth: 2, Fault: &Fail{Times: 1}}))).
		To(Equal(`fault.At{Match: fault.Match{Verb: "create", Name: "a\"b"}, Nth: 2, Fault: fault.Fail{Times: 1}}`))
	g.Expect(literal(reflect.ValueOf(Latency{Delay: time.Second}))).To(Equal("fault.Latency{Delay: 1s}"))
}
