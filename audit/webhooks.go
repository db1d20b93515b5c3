package audit

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/steadyenv/steadyenv/internal/api/manifest"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/search/plan"
)

// webhookConfiguration is what the mutating and the validating kind have in common.
type webhookConfiguration struct {
	Webhooks []struct {
		Rules []admissionv1.RuleWithOperations `json:"rules"`
	} `json:"webhooks"`
}

// uncalledWebhooks returns what tells whether the operator has webhooks for an object's kind that the cluster does not call.
// It knows of those that the running operator serves at controller-runtime's paths, and of those that are shipped for the object.
func uncalledWebhooks(ctx context.Context, rc *running.Cluster, found *fromProject) (func(plan.Object) (mutating, validating bool), error) {
	const mutating, validating = "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"
	var installed []manifest.Object
	for _, kind := range []string{mutating, validating} {
		data, err := rc.Clients().Get("apis", admissionv1.SchemeGroupVersion.String(), strings.ToLower(kind)+"s").DoRaw(ctx)
		if err != nil {
			return nil, fmt.Errorf("listing the webhooks: %w", err)
		}
		some, err := manifest.Parse(data)
		if err != nil {
			return nil, err
		}
		installed = append(installed, some...)
	}
	return func(o plan.Object) (bool, bool) {
		shipped := shippedWebhooks(found, o)
		isUncalled := func(verb, kind string) bool {
			own := o.Unstructured().GroupVersionKind()
			path := fmt.Sprintf("/%s-%s-%s-%s", verb, strings.ReplaceAll(own.Group, ".", "-"), own.Version, strings.ToLower(own.Kind))
			applies := func(configuration manifest.Object) bool {
				return configuration.Kind == kind && hooks(configuration, o.Resource)
			}
			return !slices.ContainsFunc(installed, applies) && (rc.Router().ServedBy(path) != nil || slices.ContainsFunc(shipped, applies))
		}
		return isUncalled("mutate", mutating), isUncalled("validate", validating)
	}, nil
}

// shippedWebhooks returns the configurations that a real cluster may have besides the installed ones. A project's install is
// what its users get, so webhooks that it leaves out protect nobody. Without a project, they are looked for beside the samples.
func shippedWebhooks(found *fromProject, o plan.Object) (shipped []manifest.Object) {
	if found.project != nil {
		return found.project.UnservedWebhooks
	}
	if data, err := os.ReadFile(filepath.Join(filepath.Dir(o.File), "..", "webhook", "manifests.yaml")); err == nil && o.File != "" {
		shipped, _ = manifest.Parse(data) // the user has not named this file, so its mistakes are no errors
	}
	return shipped
}

// hooks reports whether a webhook configuration has a rule for a resource.
func hooks(o manifest.Object, resource string) bool {
	var configuration webhookConfiguration
	_ = o.Into(&configuration) // one that cannot be read has no rules
	plural, _, _ := strings.Cut(resource, ".")
	for _, hook := range configuration.Webhooks {
		if slices.ContainsFunc(hook.Rules, func(rule admissionv1.RuleWithOperations) bool {
			return slices.Contains(rule.Resources, plural) || slices.Contains(rule.Resources, "*")
		}) {
			return true
		}
	}
	return false
}
