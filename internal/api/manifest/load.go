package manifest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadyenv/steadyenv/internal/base/logs"
)

// Kind says how to load objects of one kind.
type Kind struct {
	schema.GroupVersionKind
	// Fragment says what an object is if it is not meant to be applied by itself,
	// such as a kustomize patch, and otherwise returns "".
	Fragment func(Object) string
}

// CSV is the kind in which an OLM bundle has the operator's permissions and webhooks.
var CSV = Kind{GroupVersionKind: schema.GroupVersionKind{Group: "operators.coreos.com", Version: "v1alpha1", Kind: "ClusterServiceVersion"}, Fragment: Whole}

// Whole is the [Kind.Fragment] of a kind whose patches look like whole objects. It takes every object for a whole one.
func Whole(Object) string { return "" }

// Patch is the usual answer of [Kind.Fragment].
const Patch = "a kustomize patch"

// Select returns the objects of the given kinds in a file's content, without
// what a server has added to their metadata, and a warning for each fragment.
func Select(data []byte, kinds ...Kind) (selected []Object, warnings []string, err error) {
	objects, err := Parse(data)
	if err != nil {
		return nil, nil, err
	}
	for _, object := range objects {
		gv, _ := schema.ParseGroupVersion(object.APIVersion) // a broken one is reported below
		i := slices.IndexFunc(kinds, func(k Kind) bool { return k.Kind == object.Kind && (k.Group == gv.Group || gv.Group == "") })
		if i < 0 {
			continue
		}
		var head struct {
			Metadata metav1.ObjectMeta `json:"metadata"`
		}
		if err := object.Into(&head); err != nil {
			return nil, nil, object.Invalid(err)
		}
		object.Meta = Cleaned(head.Metadata)
		if what := kinds[i].Fragment(object); what != "" {
			warnings = append(warnings, fmt.Sprintf("passing over what looks like %s for %s %q", what, object.Kind, object.Meta.Name))
			continue
		}
		switch served := kinds[i].GroupVersion(); {
		case gv != served:
			return nil, nil, fmt.Errorf("a %s has apiVersion %q; since Kubernetes 1.22 only %s is served, so regenerate it", object.Kind, object.APIVersion, served)
		case HasTemplate(fmt.Append(nil, object.Meta.Name, object.Meta.Namespace, object.Meta.Labels, object.Meta.Annotations)):
			return nil, nil, ErrTemplate // a quoted template is valid YAML
		}
		selected = append(selected, object)
	}
	return selected, warnings, nil
}

// Cleaned returns the part of an object's metadata that its author wrote.
func Cleaned(m metav1.ObjectMeta) metav1.ObjectMeta {
	delete(m.Annotations, corev1.LastAppliedConfigAnnotation)
	if len(m.Annotations) == 0 {
		m.Annotations = nil
	}
	return metav1.ObjectMeta{Namespace: m.Namespace, Name: m.Name, Labels: m.Labels, Annotations: m.Annotations, Finalizers: m.Finalizers}
}

// Invalid returns the error for an object that cannot be decoded, and names a Helm template as the cause if it has one.
func (o Object) Invalid(err error) error {
	if HasTemplate(o.JSON) {
		err = fmt.Errorf("%w (%w)", ErrTemplate, err)
	}
	return fmt.Errorf("not a valid %s: %w", o.Kind, err)
}

// Load calls visit for each object of the given kinds in the file or directory
// at path. Warnings and errors, visit's too, name the file.
func Load(ctx context.Context, path string, kinds []Kind, visit func(Object) error) error {
	decode := func(data []byte) ([]Object, []string, error) { return Select(data, kinds...) }
	return each(ctx, path, InPath, decode, func(o Object) error {
		if o.Meta.Name == "" {
			return fmt.Errorf("a %s lacks metadata.name", o.Kind)
		}
		return visit(o)
	})
}

// Read returns the Kubernetes objects of every kind in the file or directory at path, as they are written.
// It reads subdirectories too. A kustomization that does more than list files gives what `kubectl kustomize` gives.
func Read(ctx context.Context, path string) (all []Object, err error) {
	err = each(ctx, path, inTree, func(data []byte) ([]Object, []string, error) {
		objects, err := Parse(data)
		return objects, nil, err
	}, func(o Object) error {
		switch {
		case strings.HasPrefix(o.APIVersion, "kustomize.config.k8s.io/"):
		case o.Kind != "":
			all = append(all, o)
		case o.APIVersion != "":
			return fmt.Errorf("an object of %s lacks its kind", o.APIVersion)
		}
		return nil
	})
	return all, err
}

type decoder func([]byte) (_ []Object, warnings []string, _ error)

func each(ctx context.Context, path string, list func(string) ([]File, error), decode decoder, visit func(Object) error) error {
	files, err := list(path)
	if err != nil {
		return err
	}
	for _, file := range files {
		data, err := file.Read(ctx)
		if err := cmp.Or(context.Cause(ctx), err); err != nil {
			return err
		}
		objects, warnings, err := decode(data)
		file.Warn(ctx, warnings)
		for i := 0; i < len(objects) && err == nil; i++ {
			objects[i].File, objects[i].Unlisted = file.Name, file.Unlisted
			err = visit(objects[i])
		}
		if err != nil {
			return fmt.Errorf("%s: %w", file.Name, err)
		}
	}
	return nil
}

// Warn logs the warnings of [Select].
func (f File) Warn(ctx context.Context, warnings []string) {
	for _, warning := range warnings {
		logs.Warn(ctx, "%s: %s", f.Name, warning)
	}
}
