package settle

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/internal/api/history"

	. "github.com/onsi/gomega"
)

func TestWhichChangesAWatchIsShown(t *testing.T) {
	chosen, other, encrypted := []byte(`{"metadata":{"labels":{"a":"b"}}}`), []byte(`{"metadata":{}}`), []byte("k8s:enc:aescbc")
	for i, s := range []struct {
		namespace     string
		scope         metav1.ListOptions
		before, after []byte
		shown, known  bool
	}{
		{"", metav1.ListOptions{}, nil, encrypted, true, true},
		{"elsewhere", metav1.ListOptions{}, nil, chosen, false, true},
		{"", metav1.ListOptions{LabelSelector: "a=b"}, nil, chosen, true, true},
		{"", metav1.ListOptions{LabelSelector: "a=b"}, chosen, other, true, true},
		{"", metav1.ListOptions{LabelSelector: "a=b"}, other, nil, false, true},
		{"", metav1.ListOptions{LabelSelector: "a=b"}, nil, encrypted, false, false},
		{"", metav1.ListOptions{FieldSelector: "metadata.name=name"}, nil, other, true, true},
		{"", metav1.ListOptions{FieldSelector: "metadata.name!=name"}, nil, other, false, true},
		{"", metav1.ListOptions{FieldSelector: "spec.nodeName=a"}, nil, other, false, false},
		{"", metav1.ListOptions{FieldSelector: "spec.nodeName=a,metadata.namespace=elsewhere"}, nil, other, false, true},
	} {
		shown, known := newFilter(s.namespace, s.scope).shows(&history.Change{Object: history.Object{Namespace: "here", Name: "name"}, Before: s.before, After: s.after})
		NewWithT(t).Expect([]bool{shown, known}).To(Equal([]bool{s.shown, s.known}), "case %d", i)
	}
}
