// Package samples reads a project's sample manifests, and tells which of them belong together.
package samples

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/steadyenv/steadyenv/internal/api/manifest"
)

// Object is one object of the samples, without what a server adds.
type Object struct {
	*unstructured.Unstructured
	// File is empty for an object that was built in Go.
	File string
	// Unlisted is set if the directory's kustomization leaves the file out.
	Unlisted bool
}

// String names the object, after its file if it has one.
func (o Object) String() string {
	if o.File == "" {
		return o.GetKind() + " " + o.GetName()
	}
	return o.File + ": " + o.GetKind() + " " + o.GetName()
}

// Read returns the objects in the files and directories, and then those given.
func Read(ctx context.Context, paths []string, given []client.Object, scheme *runtime.Scheme) (all []Object, err error) {
	for _, path := range paths {
		found, err := manifest.Read(ctx, path)
		if err != nil {
			return nil, err
		}
		if len(found) == 0 {
			return nil, fmt.Errorf("%s has no Kubernetes object", path)
		}
		for _, m := range found {
			o := Object{&unstructured.Unstructured{}, m.File, m.Unlisted}
			if err := m.Into(&o.Object); err != nil {
				return nil, fmt.Errorf("%s: %w", m.File, m.Invalid(err))
			}
			all = append(all, o)
		}
	}
	for _, object := range given {
		kind, err := apiutil.GVKForObject(object, scheme)
		if err != nil {
			return nil, err
		}
		o := Object{Unstructured: &unstructured.Unstructured{}}
		if o.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(object.DeepCopyObject()); err != nil {
			return nil, err
		}
		o.SetGroupVersionKind(kind)
		all = append(all, o)
	}
	for _, o := range all {
		if err := o.clean(); err != nil {
			return nil, fmt.Errorf("%s: %w", o, err)
		}
	}
	return all, nil
}

func (o Object) clean() (err error) {
	var head metav1.PartialObjectMetadata
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, &head); err != nil {
		return fmt.Errorf("its metadata is not valid: %w", err)
	}
	meta := manifest.Cleaned(head.ObjectMeta)
	if meta.Name == "" && head.GenerateName != "" {
		meta.Name = head.GenerateName + "sample"
	}
	delete(o.Object, "status")
	o.Object["metadata"], err = runtime.DefaultUnstructuredConverter.ToUnstructured(&meta)
	return err
}

// Sample is an object that the operator works on, with those that must be there before it.
type Sample struct {
	// Name is the kind and name, and also the file where several samples share those.
	Name string
	Object
	// Needs has the objects in the order in which they are to be created.
	Needs []Object
	// Others has one sample of each further custom kind, which it may need without saying so.
	Others []Object
}

type identity struct {
	schema.GroupKind
	namespace, name string
}

func (o Object) identity() identity {
	return identity{o.GroupVersionKind().GroupKind(), o.GetNamespace(), o.GetName()}
}

// Group makes a sample of each custom object. If there is none, it makes one of each object that no other refers to.
func Group(all []Object, isCustom func(Object) bool) (samples []Sample) {
	if !slices.ContainsFunc(all, isCustom) {
		isCustom = func(o Object) bool {
			return o.GetKind() != "Namespace" && !slices.ContainsFunc(all, func(other Object) bool { return other.refersTo(o) })
		}
	}
	subjects := slices.DeleteFunc(slices.Clone(all), func(o Object) bool { return !isCustom(o) })
	slices.SortStableFunc(subjects, func(a, b Object) int { return compareBools(a.Unlisted, b.Unlisted) })
	uses := map[string]int{}
	for _, o := range subjects {
		uses[o.GetKind()+" "+o.GetName()]++
	}
	for _, o := range subjects {
		s := Sample{Name: o.GetKind() + " " + o.GetName(), Object: o}
		if uses[s.Name] > 1 && o.File != "" {
			s.Name += " in " + filepath.Base(o.File)
		}
		uses[s.Name+"#"]++
		if uses[s.Name+"#"] > 1 {
			s.Name += fmt.Sprintf(" #%d", uses[s.Name+"#"])
		}
		g := gatherer{all: all, subjects: subjects, taken: map[identity]bool{o.identity(): true}}
		g.addCompanions(o)
		s.Needs = slices.Clone(g.needs)
		kinds := map[string]bool{o.GetKind(): true}
		for _, other := range subjects {
			if !kinds[other.GetKind()] && !other.refersTo(o) {
				kinds[other.GetKind()] = true
				g.add(other)
			}
		}
		s.Others = g.needs[len(s.Needs):]
		samples = append(samples, s)
	}
	return samples
}

func compareBools(a, b bool) int {
	rank := map[bool]int{true: 1}
	return cmp.Compare(rank[a], rank[b])
}
