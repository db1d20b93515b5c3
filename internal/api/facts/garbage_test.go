package facts

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

// thing returns the creation of an object whose UID is its name.
func thing(namespace, name, metadata string) Write {
	data := fmt.Appendf(nil, `{"apiVersion":"example.com/v1","kind":"Thing","metadata":{"namespace":%q,"name":%q,"uid":%[2]q%s}}`, namespace, name, metadata)
	return Write{Change: &history.Change{Object: history.Object{Resource: "things.example.com", Namespace: namespace, Name: name}, After: data}, By: history.Operator}
}

func deleted(w Write) Write {
	return Write{Change: &history.Change{Object: w.Object, Before: w.After}, By: history.Test}
}

func TestGarbage(t *testing.T) {
	const owned = `,"ownerReferences":[{"uid":"owner"}]`
	leaving := func(finalizer string) string {
		return `,"deletionTimestamp":"2030-01-02T03:04:05Z","finalizers":["` + finalizer + `"]`
	}
	owner := thing("a", "owner", "")
	for what, c := range map[string]struct {
		writes []Write
		want   []string
	}{
		"a living owner":            {[]Write{owner, thing("a", "child", owned)}, nil},
		"a deleted owner":           {[]Write{owner, thing("a", "child", owned), deleted(owner)}, []string{"delete child"}},
		"one of two owners":         {[]Write{owner, thing("a", "child", `,"ownerReferences":[{"uid":"owner"},{"uid":"other"}]`), deleted(owner)}, nil},
		"a cluster-scoped child":    {[]Write{owner, thing("", "child", owned), deleted(owner)}, nil},
		"another namespace's owner": {[]Write{owner, thing("b", "child", owned)}, []string{"delete child"}},
		"orphaning":                 {[]Write{thing("a", "owner", leaving("orphan")), thing("a", "child", owned)}, []string{"patch child"}},
		"the end of orphaning":      {[]Write{thing("a", "owner", leaving("orphan")), thing("a", "child", "")}, []string{"patch owner"}},
		"the foreground":            {[]Write{thing("a", "owner", leaving("foregroundDeletion")), thing("a", "child", owned)}, []string{"delete child"}},
		"Kubernetes' finalizer":     {[]Write{thing("a", "claim", leaving("kubernetes.io/pvc-protection"))}, []string{"patch claim"}},
		"a finalizer with no slash": {[]Write{thing("a", "till", leaving("till.example.com"))}, nil},
	} {
		var got []string
		for _, chore := range new(Builder).After(c.writes).Garbage(true) {
			got = append(got, map[bool]string{true: "delete ", false: "patch "}[chore.Patch == nil]+chore.Name)
		}
		NewWithT(t).Expect(got).To(Equal(c.want), what)
	}
}
