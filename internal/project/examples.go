package project

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/manifest"
	"github.com/steadyenv/steadyenv/internal/api/samples"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/control/running"
)

const (
	// maxExampleSize keeps bundles of CRDs from being parsed.
	maxExampleSize = 256 << 10
	// maxExamples bounds those of one kind that are tried on the server.
	maxExamples = 150
)

// example is an object that has been found in the repository.
type example struct {
	samples.Object
	resource schema.GroupVersionResource
	// hadStatus marks what a test expects or what kubectl has printed, which is often only a part of an object.
	hadStatus bool
	// hasNamesake is set if its directory has another object of its kind and name.
	hasNamesake bool
	// refusal is what the server has against it.
	refusal error
}

// findExamples returns the objects of served kinds in each manifest or Markdown file that mentions a group of the operator's,
// a Secret or a ConfigMap. They are moved to the operator's namespace, and one that the install has too is left out.
// One with a status counts only if its kind has no other.
func (p *Project) findExamples(ctx context.Context, c *cluster.Cluster) (found []*example) {
	needles := []string{"kind: Secret", "kind: ConfigMap"}
	for _, crd := range p.kinds {
		needles = append(needles, crd.Spec.Group+"/")
	}
	installed := sets.New[string]()
	for _, o := range p.install.objects {
		installed.Insert(o.GetKind() + "/" + o.GetName())
	}
	// The mapper would ask the server anew for each object of a kind that is not served.
	mappings := map[schema.GroupVersionKind]*meta.RESTMapping{}
	mayHaveObjects := func(base string) bool { return manifest.IsManifestName(base) || path.Ext(base) == ".md" }
	for name, text := range p.repo.texts(ctx, maxExampleSize, mayHaveObjects) {
		if !slices.ContainsFunc(needles, func(needle string) bool { return bytes.Contains(text, []byte(needle)) }) {
			continue
		}
		for _, m := range objectsIn(name, text) {
			o, err := samples.Decode(m)
			if err != nil || o.GetName() == "" || o.GetAPIVersion() == "" || installed.Has(o.GetKind()+"/"+o.GetName()) || manifest.HasTemplate(m.JSON) {
				continue
			}
			kind := o.GroupVersionKind()
			if _, known := mappings[kind]; !known {
				mappings[kind], _ = c.Client().RESTMapper().RESTMapping(kind.GroupKind(), kind.Version)
			}
			if mapping := mappings[kind]; mapping != nil && o.GetKind() != "Namespace" && o.GetKind() != crdKind && !isWebhookConfiguration(o) {
				p.moveHome(o, mapping.Scope.Name() == meta.RESTScopeNameNamespace)
				status, _ := codec.Fields(m.JSON)["status"].(map[string]any)
				found = append(found, &example{Object: o, resource: mapping.Resource, hadStatus: len(status) > 0})
			}
		}
	}
	first, written := map[string]*example{}, sets.New[schema.GroupVersionResource]()
	for _, e := range found {
		if !e.hadStatus {
			written.Insert(e.resource)
		}
		id := path.Join(path.Dir(e.File), e.GetKind(), e.GetName())
		if first[id] = cmp.Or(first[id], e); first[id] != e {
			first[id].hasNamesake, e.hasNamesake = true, true
		}
	}
	return those(found, func(e *example) bool { return !e.hadStatus || !written.Has(e.resource) })
}

// moveHome puts an object into the operator's namespace, with the references to its old one.
func (p *Project) moveHome(o samples.Object, namespaced bool) {
	old := o.GetNamespace()
	samples.Walk(o.Object, func(_ string, part any) {
		if fields, _ := part.(map[string]any); fields["namespace"] == old || fields["namespace"] == defaultNamespace {
			fields["namespace"] = p.Namespace()
		}
	})
	if o.SetNamespace(""); namespaced {
		o.SetNamespace(p.Namespace())
	}
}

// tryOnServer has the server check each example in a dry run. Only what it finds wrong with the object itself is a refusal.
func tryOnServer(ctx context.Context, rc *running.Cluster, examples []*example) error {
	return catch.Each(ctx, 4, examples, func(ctx context.Context, e *example) error {
		_, err := e.dryRun(ctx, rc, metav1.FieldValidationStrict)
		if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
			e.refusal = fmt.Errorf("%s: %w", e.Object, err)
		}
		return context.Cause(ctx)
	})
}

func (e *example) dryRun(ctx context.Context, rc *running.Cluster, validation string) (*unstructured.Unstructured, error) {
	object := e.DeepCopy()
	if object.GetNamespace() != "" {
		object.SetNamespace(defaultNamespace) // the operator's does not exist yet
	}
	return rc.Clients().Dynamic.Resource(e.resource).Namespace(object.GetNamespace()).
		Create(ctx, object, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}, FieldValidation: validation})
}
