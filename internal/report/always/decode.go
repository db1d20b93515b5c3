package always

import (
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/conversion"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/control/store"
)

// entry is one version of an object, which is decoded once for each form that it is read in.
type entry struct {
	key      client.ObjectKey
	stored   []byte
	revision history.Revision
	forms    map[form]client.Object
}

type form struct {
	goType reflect.Type
	gvk    schema.GroupVersionKind
}

// kind is what a check has asked for.
type kind struct {
	gvk      schema.GroupVersionKind
	resource schema.GroupResource
	// oneShape is set if all versions have the same fields.
	oneShape bool
}

// stored returns the kind's resource as the history spells it.
func (k *kind) stored() string { return store.Dir(k.resource).Object().Resource }

var crdKind = &kind{crdstate.GVR.GroupVersion().WithKind("CustomResourceDefinition"), crdstate.GVR.GroupResource(), true}

// find looks for a custom kind among the CRDs of this very state, which the server may no longer have.
func (s reader) find(gvk schema.GroupVersionKind) (*kind, error) {
	crds := store.CRDs.Object().Resource
	for _, e := range s.objects[crds] {
		plural, group, _ := strings.Cut(e.key.Name, ".")
		if group != gvk.Group {
			continue
		}
		// All versions of a CRD spell these two fields alike.
		crd, err := s.decode(e, crdKind, reflect.TypeFor[*unstructured.Unstructured]())
		if err != nil {
			return nil, err
		}
		fields := crd.(*unstructured.Unstructured).Object
		if name, _, _ := unstructured.NestedString(fields, "spec", "names", "kind"); name == gvk.Kind {
			strategy, _, _ := unstructured.NestedString(fields, "spec", "conversion", "strategy")
			return &kind{gvk, schema.GroupResource{Group: gvk.Group, Resource: plural}, strategy != "Webhook"}, nil
		}
	}
	if !store.IsBuiltIn(gvk.Group) {
		s.noteRead(crds, client.ObjectKey{})
		return nil, &meta.NoKindMatchError{GroupKind: gvk.GroupKind(), SearchedVersions: []string{gvk.Version}}
	}
	resource, _ := meta.UnsafeGuessKindToResource(gvk) // every built-in kind follows the rule
	return &kind{gvk: gvk, resource: resource.GroupResource()}, nil
}

// decode returns an entry as a value of a pointer type. The caller must copy it.
func (s *state) decode(e *entry, k *kind, goType reflect.Type) (client.Object, error) {
	if known := e.forms[form{goType, k.gvk}]; known != nil {
		return known, nil
	}
	stored, err := codec.Object(e.stored)
	if err != nil {
		return nil, fmt.Errorf("the stored %s cannot be read, as when they are encrypted: %w", k.resource, err)
	}
	stored.SetResourceVersion(e.revision.String())
	out, isObject := reflect.New(goType.Elem()).Interface().(client.Object)
	if !isObject {
		return nil, fmt.Errorf("%s is no Kubernetes object", goType)
	}
	if _, onlyMetadata := out.(*metav1.PartialObjectMetadata); !onlyMetadata && !k.oneShape && stored.GroupVersionKind() != k.gvk {
		if stored, err = s.convert(stored, k.gvk); err != nil {
			return nil, err
		}
	}
	stored.SetGroupVersionKind(k.gvk)
	if err := fill(out, stored); err != nil {
		return nil, err
	}
	e.forms[form{goType, k.gvk}] = out
	return out, nil
}

func fill(out runtime.Object, from *unstructured.Unstructured) error {
	return runtime.DefaultUnstructuredConverter.FromUnstructured(from.Object, out)
}

// convert does what a conversion webhook would, with the methods of the Go types.
func (s *state) convert(stored *unstructured.Unstructured, to schema.GroupVersionKind) (*unstructured.Unstructured, error) {
	// A version that the scheme lacks is nil, and so is neither a hub nor a spoke.
	from, _ := s.scheme.New(stored.GroupVersionKind())
	out, _ := s.scheme.New(to)
	hub := s.hubOf(to.GroupKind(), from, out)
	source, fromSpoke := from.(conversion.Convertible)
	target, toSpoke := out.(conversion.Convertible)
	if hub == nil || !fromSpoke && from != runtime.Object(hub) || !toSpoke && out != runtime.Object(hub) {
		return nil, fmt.Errorf("%s is stored as %s, and the scheme's types cannot convert that to %s; read it in the stored version",
			to.Kind, stored.GetAPIVersion(), to.GroupVersion())
	}
	err := fill(from, stored)
	if err == nil && fromSpoke {
		err = source.ConvertTo(hub)
	}
	if err == nil && toSpoke {
		err = target.ConvertFrom(hub)
	}
	if err != nil {
		return nil, err
	}
	converted, err := runtime.DefaultUnstructuredConverter.ToUnstructured(out)
	return &unstructured.Unstructured{Object: converted}, err
}

// hubOf returns the candidate that is a kind's hub, or else an empty object of the version that is, or nil.
func (s *state) hubOf(kind schema.GroupKind, candidates ...runtime.Object) conversion.Hub {
	for _, version := range s.scheme.VersionsForGroupKind(kind) {
		empty, _ := s.scheme.New(version.WithKind(kind.Kind)) // the scheme has just named it
		candidates = append(candidates, empty)
	}
	for _, candidate := range candidates {
		if hub, ok := candidate.(conversion.Hub); ok {
			return hub
		}
	}
	return nil
}
