package audit

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/samples"
	"github.com/steadyenv/steadyenv/internal/control/conversion"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/propose"
)

// loader tells the proposer what the cluster knows of the samples.
type loader struct {
	cluster  *cluster.Cluster
	running  *running.Cluster
	proposer *propose.Audit
	// crds has those of the samples' resources, and nil for a built-in one.
	crds map[string]*crdstate.CRD
}

func (l *loader) load(ctx context.Context, cfg *Config, found *fromProject) error {
	l.crds = map[string]*crdstate.CRD{}
	home := cmp.Or(found.Namespace, metav1.NamespaceDefault)
	given, err := l.read(ctx, cfg, home)
	if err != nil {
		return err
	}
	for i, sample := range slices.Concat(given, found.Candidates) {
		objects, err := l.objects(ctx, slices.Concat([]samples.Object{sample.Object}, sample.Needs, sample.Others))
		if err != nil {
			return err
		}
		source := propose.Source{Others: objects[1+len(sample.Needs):], Home: home}
		source.Found = sample.Unlisted || i >= len(given)
		source.Name, source.Object, source.Needs = sample.Name, objects[0], slices.Clip(objects[1:1+len(sample.Needs)])
		l.addVersions(&source.Sample)
		l.proposer.Sources = append(l.proposer.Sources, source)
	}
	if len(l.proposer.Sources) == 0 {
		return fmt.Errorf("there is no sample to audit in %s", cmp.Or(strings.Join(cfg.Samples, ", "), cfg.Project, "Objects"))
	}
	// An example may have the address of a real service, so only an operator behind the agent's fence gets its values.
	if cfg.Command.Package != "" {
		if l.proposer.Examples, err = l.objects(ctx, found.Examples); err != nil {
			return err
		}
	}
	l.proposer.Schema = l.schemaOf
	l.proposer.Uncalled, err = uncalledWebhooks(ctx, l.running, found)
	return err
}

// read returns the samples that the user has given.
func (l *loader) read(ctx context.Context, cfg *Config, namespace string) ([]samples.Sample, error) {
	read, err := samples.Read(l.running.Loading(ctx), cfg.Samples, cfg.Objects, l.cluster.Scheme())
	if err != nil {
		return nil, err
	}
	var served []samples.Object
	isCustom := map[schema.GroupVersionKind]bool{}
	for _, o := range read {
		mapping, err := l.mappingOf(ctx, o)
		if err != nil && o.Unlisted {
			l.proposer.Say("Passed over %s, which its kustomization leaves out: %v.", o, err)
			continue
		} else if err != nil {
			return nil, err
		}
		o.SetNamespace(cmp.Or(o.GetNamespace(), namespace))
		if mapping.Scope.Name() == meta.RESTScopeNameRoot {
			o.SetNamespace("")
		}
		served, isCustom[o.GroupVersionKind()] = append(served, o), l.crds[mapping.Resource.GroupResource().String()] != nil
	}
	return samples.Group(ctx, served, func(o samples.Object) bool { return isCustom[o.GroupVersionKind()] })
}

// mappingOf looks up an object's resource, and reads the CRD of that once.
func (l *loader) mappingOf(ctx context.Context, o samples.Object) (*meta.RESTMapping, error) {
	kind := o.GroupVersionKind()
	mapping, err := l.cluster.Client().RESTMapper().RESTMapping(kind.GroupKind(), kind.Version)
	if err != nil {
		return nil, fmt.Errorf("%s: the cluster does not serve that kind; is its CRD installed? %w", o, err)
	}
	resource := mapping.Resource.GroupResource().String()
	if _, known := l.crds[resource]; !known {
		crd, err := l.running.Clients().CRDs.CustomResourceDefinitions().Get(ctx, resource, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			crd = nil
		} else if err != nil {
			return nil, err
		}
		l.crds[resource] = crd
	}
	return mapping, nil
}

func (l *loader) objects(ctx context.Context, read []samples.Object) (objects []plan.Object, err error) {
	for _, o := range read {
		mapping, err := l.mappingOf(ctx, o)
		if err != nil {
			return nil, err
		}
		objects = append(objects, plan.Object{Content: o.Object, Resource: mapping.Resource.GroupResource().String(), File: o.File})
	}
	return objects, context.Cause(ctx)
}

func versionOf(o plan.Object) string { return path.Base(fmt.Sprint(o.Content["apiVersion"])) }

// addVersions gives a sample the other versions of its kind, unless the cluster cannot convert to those.
func (l *loader) addVersions(s *plan.Sample) {
	crd := l.crds[s.Object.Resource]
	if crd == nil {
		return
	}
	if conversion.IsOff(crd) {
		l.proposer.Say("The versions of %s were not judged, since nobody serves their conversion.", crd.Name)
		return
	}
	for _, v := range crd.Spec.Versions {
		if v.Served && v.Name != versionOf(s.Object) {
			s.Versions = append(s.Versions, v.Name)
		}
		if v.Deprecated {
			s.Deprecated = append(s.Deprecated, v.Name)
		}
	}
}

func (l *loader) schemaOf(o plan.Object) *apiextensionsv1.JSONSchemaProps {
	for _, v := range cmp.Or(l.crds[o.Resource], &crdstate.CRD{}).Spec.Versions {
		if v.Name == versionOf(o) && v.Schema != nil {
			return v.Schema.OpenAPIV3Schema
		}
	}
	return nil
}
