package webhooks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/api/manifest"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/control/blueprint"
)

const mutatingKind, validatingKind = "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"

var kinds = []manifest.Kind{
	{GroupVersionKind: admissionv1.SchemeGroupVersion.WithKind(mutatingKind), Fragment: fragment},
	{GroupVersionKind: admissionv1.SchemeGroupVersion.WithKind(validatingKind), Fragment: fragment},
}

// fragment tells a patch by that none of its webhooks has rules or review versions.
func fragment(o manifest.Object) string {
	var config admissionv1.ValidatingWebhookConfiguration
	whole := func(h admissionv1.ValidatingWebhook) bool { return len(h.Rules)+len(h.AdmissionReviewVersions) > 0 }
	if o.Into(&config) != nil || slices.ContainsFunc(config.Webhooks, whole) {
		return ""
	}
	return manifest.Patch
}

// Load returns copies of the configurations in the options, and those in its paths.
func Load(ctx context.Context, o envtest.WebhookInstallOptions) (blueprint.Webhooks, error) {
	mutating := list[*admissionv1.MutatingWebhookConfiguration]{hooks: func(c *admissionv1.MutatingWebhookConfiguration) (hooks []hook) {
		for _, h := range c.Webhooks {
			hooks = append(hooks, hook{h.Name, h.ClientConfig, h.SideEffects, h.AdmissionReviewVersions})
		}
		return hooks
	}}
	validating := list[*admissionv1.ValidatingWebhookConfiguration]{hooks: func(c *admissionv1.ValidatingWebhookConfiguration) (hooks []hook) {
		for _, h := range c.Webhooks {
			hooks = append(hooks, hook{h.Name, h.ClientConfig, h.SideEffects, h.AdmissionReviewVersions})
		}
		return hooks
	}}
	if err := errors.Join(mutating.addObjects(ctx, o.MutatingWebhooks), validating.addObjects(ctx, o.ValidatingWebhooks)); err != nil {
		return blueprint.Webhooks{}, err
	}
	for _, path := range o.Paths {
		found := 0
		err := manifest.Load(ctx, path, kinds, func(file string, object manifest.Object) error {
			if found++; object.Kind == mutatingKind {
				return mutating.decode(ctx, file, object, &admissionv1.MutatingWebhookConfiguration{})
			}
			return validating.decode(ctx, file, object, &admissionv1.ValidatingWebhookConfiguration{})
		})
		switch {
		case err != nil && (!o.IgnoreErrorIfPathMissing || !errors.Is(err, fs.ErrNotExist)):
			return blueprint.Webhooks{}, fmt.Errorf("webhook path %s: %w", path, err)
		case err == nil && found == 0:
			logs.Warn(ctx, "webhook path %s: no webhook configuration found (subdirectories are not read)", path)
		}
	}
	return blueprint.Webhooks{Mutating: mutating.configs, Validating: validating.configs, Timeout: cmp.Or(o.MaxTime, time.Minute)}, nil
}

// hook is what mutating and validating webhooks have in common.
type hook struct {
	name           string
	client         admissionv1.WebhookClientConfig
	sideEffects    *admissionv1.SideEffectClass
	reviewVersions []string
}

func (h hook) check() error {
	switch {
	case h.name == "":
		return errors.New("a webhook lacks its name")
	case h.client.URL == nil && h.client.Service == nil:
		return fmt.Errorf("webhook %s lacks clientConfig.service and clientConfig.url", h.name)
	case h.sideEffects == nil || len(h.reviewVersions) == 0:
		return fmt.Errorf("webhook %s lacks sideEffects or admissionReviewVersions", h.name)
	}
	return nil
}

type configuration[T any] interface {
	comparable
	metav1.Object
	metav1.ObjectMetaAccessor
	DeepCopy() T
}

// list is the configurations of one kind.
type list[T configuration[T]] struct {
	hooks   func(T) []hook
	configs []T
	origins []origin
}

type origin struct{ file, name string }

func (l *list[T]) addObjects(ctx context.Context, configs []T) error {
	for i, config := range configs {
		var none T
		where := fmt.Sprintf("Go object %d", i+1)
		if config == none {
			return fmt.Errorf("%s: the webhook configuration is nil", where)
		}
		if err := l.add(ctx, where, config.DeepCopy()); err != nil {
			return fmt.Errorf("%s: %w", where, err)
		}
	}
	return nil
}

func (l *list[T]) decode(ctx context.Context, file string, object manifest.Object, config T) error {
	if err := object.Into(config); err != nil {
		return object.Invalid(err)
	}
	*config.GetObjectMeta().(*metav1.ObjectMeta) = object.Meta
	config.SetNamespace("")
	return l.add(ctx, file, config)
}

// add keeps the configurations of two projects apart, though every kubebuilder
// project names its own alike. Two that share a webhook are versions of one, and the last wins.
func (l *list[T]) add(ctx context.Context, file string, config T) error {
	hooks, name, namesakes := l.hooks(config), config.GetName(), 0
	for _, h := range hooks {
		if err := h.check(); err != nil {
			return err
		}
	}
	for i, other := range l.configs {
		if l.origins[i].name != name {
			continue
		}
		namesakes++
		if slices.ContainsFunc(l.hooks(other), func(a hook) bool { return slices.ContainsFunc(hooks, func(b hook) bool { return a.name == b.name }) }) {
			if config.SetName(other.GetName()); !equality.Semantic.DeepEqual(other, config) {
				logs.Warn(ctx, "webhook configuration %s differs between %s and %s; using the one from %[3]s", name, l.origins[i].file, file)
			}
			l.configs[i], l.origins[i].file = config, file
			return nil
		}
	}
	if namesakes > 0 {
		config.SetName(fmt.Sprintf("%s-%d", name, namesakes+1))
		logs.Info(ctx, "renaming a webhook configuration, since another project's has its name", "file", file, "to", config.GetName())
	}
	l.configs, l.origins = append(l.configs, config), append(l.origins, origin{file, name})
	return nil
}
