package grants

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/host/cache"
)

// fingerprintKey is the annotation with a hash of what an applied object grants.
const fingerprintKey = "steadyenv.io/grants"

func (o *Object) fingerprint() string {
	text, _ := json.Marshal([]any{o.Rules, o.AggregationRule, o.Subjects, o.RoleRef}) // these types always encode
	return cache.Key(string(text))[:10]
}

type objectID struct{ kind, namespace, name string }

func (o *Object) id() objectID { return objectID{o.Kind, o.Namespace, o.Name} }

// checkDuplicates refuses objects of one project and name that grant different things.
func checkDuplicates(objects []*Object) error {
	for i, o := range objects {
		for _, other := range objects[:i] {
			if other.id() == o.id() && filepath.Dir(other.File) == filepath.Dir(o.File) && other.fingerprint() != o.fingerprint() {
				return fmt.Errorf("%s differs from the one in %s; name only one of the files", o, other.File)
			}
		}
	}
	return nil
}

// Separate keeps projects apart that give their objects the same names, as all
// of kubebuilder's do. A directory counts as a project. If one of its roles or
// bindings differs from one that another has applied, then all its roles and
// bindings get a suffix, and so does the identity's account if renameAccount is set.
func Separate(ctx context.Context, c *kube.Clients, objects []*Object, id Identity, renameAccount bool) (Identity, error) {
	earlier := map[objectID]*Object{}
	var dirs []string
	for _, o := range objects {
		if dir := filepath.Dir(o.File); o.File != "" && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	for _, dir := range dirs {
		project := only(objects, func(o *Object) bool { return o.File != "" && filepath.Dir(o.File) == dir && !o.isAccount() })
		clash, err := clashes(ctx, c, project, earlier)
		if err != nil {
			return id, err
		}
		if clash != nil {
			suffix := suffixOf(project)
			logs.Info(ctx, "renaming a project's roles and bindings, since another project has used the names", "clash", clash.String(), "suffix", suffix)
			rename(project, objects, dir, suffix)
			if renameAccount && len(dirs) == 1 {
				id = renameIdentity(objects, id, suffix)
			}
		}
		for _, o := range project {
			earlier[o.id()] = o
		}
	}
	return id, nil
}

// clashes returns an object whose name is taken, in this call or an earlier one, by one that grants something else.
func clashes(ctx context.Context, c *kube.Clients, project []*Object, earlier map[objectID]*Object) (*Object, error) {
	for _, o := range project {
		if other := earlier[o.id()]; other != nil && other.fingerprint() != o.fingerprint() {
			return o, nil
		}
		stored, err := c.Metadata.Resource(o.Resource()).Namespace(o.Namespace).Get(ctx, o.Name, metav1.GetOptions{})
		if client.IgnoreNotFound(err) != nil {
			return nil, fmt.Errorf("%s: %w", o, err)
		}
		if err == nil && cmp.Or(stored.Annotations[fingerprintKey], o.fingerprint()) != o.fingerprint() {
			return o, nil
		}
	}
	return nil, nil
}

func suffixOf(project []*Object) string {
	var parts []string
	for _, o := range project {
		parts = append(parts, o.fingerprint())
	}
	return "-" + cache.Key(parts...)[:6]
}

// rename also changes the references to the project's roles: its own, and those
// in directories that have no role of that name.
func rename(project, all []*Object, dir, suffix string) {
	for _, binding := range only(all, (*Object).isBinding) {
		refersTo := func(in string) bool {
			return slices.ContainsFunc(all, func(o *Object) bool {
				return filepath.Dir(o.File) == in && o.Kind == binding.RoleRef.Kind && o.Name == binding.RoleRef.Name
			})
		}
		if own := filepath.Dir(binding.File); refersTo(dir) && (own == dir || !refersTo(own)) {
			binding.RoleRef.Name += suffix
		}
	}
	for _, o := range project {
		o.Name += suffix
	}
}

func renameIdentity(all []*Object, id Identity, suffix string) Identity {
	old := id.subject()
	for _, o := range all {
		if o.isAccount() && o.Namespace == old.Namespace && o.Name == old.Name {
			o.Name += suffix
		}
		for i, s := range o.Subjects {
			if s.Kind == serviceAccount && id.is(s) {
				o.Subjects[i].Name += suffix
			}
		}
	}
	id.Account.Name += suffix
	return id
}
