// Package samples reads a project's sample manifests, and tells which of them belong together.
package samples

import (
	"cmp"
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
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

// MaxObjects is the most objects that the samples may have.
const MaxObjects = 10_000

// Read returns the objects in the files, the directories and their subdirectories, and then those given.
func Read(ctx context.Context, paths []string, given []client.Object, scheme *runtime.Scheme) (all []Object, err error) {
	for _, path := range paths {
		found, err := manifest.Read(ctx, path)
		if err != nil {
			return nil, err
		}
		if len(found) == 0 {
			return nil, fmt.Errorf("%s has no Kubernetes object", path)
		}
		if len(all)+len(found) > MaxObjects {
			return nil, fmt.Errorf("%s has too many objects: the limit for all samples is %d, so name fewer files", path, MaxObjects)
		}
		for _, m := range found {
			o, err := Decode(m)
			if err != nil {
				return nil, err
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
		// By way of JSON, a whole number is an integer as in a file, whatever its type in Go.
		data, err := json.Marshal(object)
		if err := cmp.Or(err, json.Unmarshal(data, &o.Object)); err != nil {
			return nil, err
		}
		o.SetGroupVersionKind(kind)
		if err := o.clean(); err != nil {
			return nil, err
		}
		all = append(all, o)
	}
	return all, nil
}

// Decode returns an object that has been read from a file.
func Decode(m manifest.Object) (Object, error) {
	o := Object{&unstructured.Unstructured{}, m.File, m.Unlisted}
	if err := m.Into(&o.Object); err != nil {
		return o, fmt.Errorf("%s: %w", m.File, m.Invalid(err))
	}
	o.SetAPIVersion(m.APIVersion) // the items of a typed list have none of their own
	o.SetKind(m.Kind)
	return o, o.clean()
}

func (o Object) clean() (err error) {
	var head metav1.PartialObjectMetadata
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, &head); err != nil {
		return fmt.Errorf("%s: its metadata is not valid: %w", o, err)
	}
	meta := manifest.Cleaned(head.ObjectMeta)
	if meta.Name == "" && head.GenerateName != "" {
		meta.Name = head.GenerateName + "sample"
	}
	delete(o.Object, "status")
	o.Object["metadata"], err = runtime.DefaultUnstructuredConverter.ToUnstructured(&meta)
	return err
}
