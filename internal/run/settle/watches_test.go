package settle

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/internal/api/traffic"
	"github.com/steadyenv/steadyenv/internal/control/store"
)

func TestWhichChangesAWatchIsShown(t *testing.T) {
	chosen, other, encrypted := []byte(`{"metadata":{"labels":{"a":"b"}}}`), []byte(`{"metadata":{}}`), []byte("k8s:enc:aescbc")
	for i, s := range []struct {
		scope         traffic.Scope
		before, after []byte
		shown, known  bool
	}{
		{traffic.Scope{}, nil, encrypted, true, true},
		{traffic.Scope{Namespace: "elsewhere"}, nil, chosen, false, true},
		{traffic.Scope{LabelSelector: "a=b"}, nil, chosen, true, true},
		{traffic.Scope{LabelSelector: "a=b"}, chosen, other, true, true},
		{traffic.Scope{LabelSelector: "a=b"}, other, nil, false, true},
		{traffic.Scope{LabelSelector: "a=b"}, nil, encrypted, false, false},
		{traffic.Scope{FieldSelector: "metadata.name=name"}, nil, other, true, true},
		{traffic.Scope{FieldSelector: "metadata.name!=name"}, nil, other, false, true},
		{traffic.Scope{FieldSelector: "spec.nodeName=a"}, nil, other, false, false},
		{traffic.Scope{FieldSelector: "spec.nodeName=a,metadata.namespace=elsewhere"}, nil, other, false, true},
	} {
		shown, known := newFilter(s.scope).shows("here/name", store.Change{Before: s.before, After: s.after})
		NewWithT(t).Expect([]bool{shown, known}).To(Equal([]bool{s.shown, s.known}), "case %d", i)
	}
}
