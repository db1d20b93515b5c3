package webhooks

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/api/manifest"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/control/blueprint"
)

const mutatingKind, validatingKind = "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"

var kinds = []manifest.Kind{
	{GroupVersionKind: admissionv1.SchemeGroupVersion.WithKind(mutatingKind), Fragment: fragment},
	{GroupVersionKind: admissionv1.SchemeGroupVersion.WithKind(validatingKind), Fragment: fragment},
	manifest.CSV,
}

// fragment reports a configuration as a kustomize patch if none of its webhooks has rules or review versions.
func fragment(o manifest.Object) string {
	var config admissionv1.ValidatingWebhookConfiguration
	whole := func(h admissionv1.ValidatingWebhook) bool { return len(h.Rules)+len(h.AdmissionReviewVersions) > 0 }
	if o.Into(&config) != nil || slices.ContainsFunc(config.Webhooks, whole) {
		return ""
	}
	return manifest.Patch
}

// configuration is of either kind. A mutating webhook has all the fields of a validating one.
type configuration struct {
	admissionv1.MutatingWebhookConfiguration
	origin    string // where it was read
	givenName string // its name there
}

// Load returns copies of the configurations in the options, and those in its paths.
func Load(ctx context.Context, o envtest.WebhookInstallOptions) (blueprint.Webhooks, error) {
	var all configurations
	if err := errors.Join(addObjects(ctx, &all, mutatingKind, o.MutatingWebhooks), addObjects(ctx, &all, validatingKind, o.ValidatingWebhooks)); err != nil {
		return blueprint.Webhooks{}, err
	}
	for _, path := range o.Paths {
		found := 0
		err := manifest.Load(ctx, path, kinds, func(object manifest.Object) error {
			configs, err := decode(object)
			for _, config := range configs {
				err = cmp.Or(err, all.add(ctx, config))
			}
			found += len(configs)
			return err
		})
		switch {
		case o.IgnoreErrorIfPathMissing && (err == nil || errors.Is(err, fs.ErrNotExist)):
		case err != nil:
			return blueprint.Webhooks{}, fmt.Errorf("webhook path %s: %w", path, err)
		case found == 0:
			return blueprint.Webhooks{}, fmt.Errorf("webhook path %s has no webhook configuration (subdirectories are not read); "+
				"leave the path out, or set IgnoreErrorIfPathMissing", path)
		}
	}
	w := blueprint.Webhooks{Timeout: cmp.Or(o.MaxTime, time.Minute)}
	err := errors.Join(recast(all.ofKind(mutatingKind), &w.Mutating), recast(all.ofKind(validatingKind), &w.Validating))
	return w, err
}

func decode(object manifest.Object) ([]configuration, error) {
	if object.Kind == manifest.CSV.Kind {
		return ofBundle(object)
	}
	config := configuration{origin: object.File}
	if err := object.Into(&config); err != nil {
		return nil, object.Invalid(err)
	}
	config.ObjectMeta = object.Meta
	return []configuration{config}, nil
}

// recast copies the fields that two types have in common.
func recast(from, to any) error {
	text, err := json.Marshal(from)
	return cmp.Or(err, json.Unmarshal(text, to))
}

type configurations []configuration

func (all configurations) ofKind(kind string) configurations {
	return slices.DeleteFunc(slices.Clone(all), func(c configuration) bool { return c.Kind != kind })
}

func addObjects[T any](ctx context.Context, all *configurations, kind string, objects []*T) error {
	for i, object := range objects {
		config := configuration{origin: fmt.Sprintf("Go object %d", i+1)}
		if object == nil {
			return fmt.Errorf("%s: the webhook configuration is nil", config.origin)
		}
		err := recast(object, &config)
		config.Kind = kind
		if err := cmp.Or(err, all.add(ctx, config)); err != nil {
			return fmt.Errorf("%s: %w", config.origin, err)
		}
	}
	return nil
}

// add adds a configuration. Every kubebuilder project gives its own the same name, so one that shares no webhook with its namesakes is
// renamed. Two that share a webhook are one project's, and must be equal.
func (all *configurations) add(ctx context.Context, config configuration) error {
	config.APIVersion, config.Namespace, config.givenName = admissionv1.SchemeGroupVersion.String(), "", config.Name
	hooks, namesakes := sets.New[string](), 0
	for _, h := range config.Webhooks {
		hooks.Insert(h.Name)
		switch {
		case h.Name == "":
			return errors.New("a webhook lacks its name")
		case h.ClientConfig.URL == nil && h.ClientConfig.Service == nil:
			return fmt.Errorf("webhook %s lacks clientConfig.service and clientConfig.url", h.Name)
		case h.SideEffects == nil || len(h.AdmissionReviewVersions) == 0:
			return fmt.Errorf("webhook %s lacks sideEffects or admissionReviewVersions", h.Name)
		}
	}
	for _, other := range *all {
		if other.Kind != config.Kind || other.givenName != config.givenName {
			continue
		}
		namesakes++
		if !slices.ContainsFunc(other.Webhooks, func(h admissionv1.MutatingWebhook) bool { return hooks.Has(h.Name) }) {
			continue
		}
		if !equality.Semantic.DeepEqual(other.Webhooks, config.Webhooks) {
			return fmt.Errorf("webhook configuration %s differs from the one in %s; name only one of the two", config.Name, other.origin)
		}
		return nil
	}
	if namesakes > 0 {
		config.Name = fmt.Sprintf("%s-%d", config.Name, namesakes+1)
		logs.Info(ctx, "renaming a webhook configuration, since another project's has its name", "file", config.origin, "to", config.Name)
	}
	*all = append(*all, config)
	return nil
}

// ofBundle returns the configurations that OLM makes of a ClusterServiceVersion: one for each admission webhook.
func ofBundle(object manifest.Object) (configs []configuration, err error) {
	var csv struct {
		Spec struct {
			Definitions []struct {
				admissionv1.MutatingWebhook
				Type         string  `json:"type"`
				GenerateName string  `json:"generateName"`
				Deployment   string  `json:"deploymentName"`
				Path         *string `json:"webhookPath"`
			} `json:"webhookdefinitions"`
		} `json:"spec"`
	}
	if err := object.Into(&csv); err != nil {
		return nil, object.Invalid(err)
	}
	kindOf := map[string]string{"MutatingAdmissionWebhook": mutatingKind, "ValidatingAdmissionWebhook": validatingKind}
	for _, d := range csv.Spec.Definitions {
		if d.Type == "ConversionWebhook" {
			continue // a CRD's conversion follows the scheme
		}
		if kindOf[d.Type] == "" {
			return nil, fmt.Errorf("webhook %s has the unknown type %q", d.GenerateName, d.Type)
		}
		hook := d.MutatingWebhook
		hook.Name = d.GenerateName
		hook.ClientConfig.Service = &admissionv1.ServiceReference{Namespace: "default", Name: d.Deployment + "-service", Path: d.Path}
		config := configuration{origin: object.File}
		config.Kind, config.Name, config.Webhooks = kindOf[d.Type], d.GenerateName, []admissionv1.MutatingWebhook{hook}
		configs = append(configs, config)
	}
	return configs, nil
}
