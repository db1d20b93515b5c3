package audit

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/api/manifest"
	"github.com/steadyenv/steadyenv/internal/control/running"
)

// missingWebhooks says which webhooks the operator has for a sample's kind, and the cluster does not call.
type missingWebhooks struct{ mutating, validating bool }

func (m missingWebhooks) any() bool { return m.mutating || m.validating }

// webhookConfiguration is what the mutating and the validating kind have in common.
type webhookConfiguration struct {
	Webhooks []struct {
		Rules []admissionv1.RuleWithOperations `json:"rules"`
	} `json:"webhooks"`
}

// findMissingWebhooks knows of those that the running operator serves at kubebuilder's
// paths, and of those in the webhook directory beside the sample's.
func (s *subject) findMissingWebhooks(ctx context.Context, c *cluster.Cluster) (missing missingWebhooks, err error) {
	rc, err := running.Of(c)
	if err != nil {
		return missing, err
	}
	var shipped []manifest.Object
	if data, err := os.ReadFile(filepath.Join(filepath.Dir(s.File), "..", "webhook", "manifests.yaml")); err == nil && s.File != "" {
		shipped, _ = manifest.Parse(data) // nobody has asked us to read it
	}
	kind := s.GroupVersionKind()
	for _, sort := range []struct {
		verb, kind string
		missing    *bool
	}{{"mutate", "MutatingWebhookConfiguration", &missing.mutating}, {"validate", "ValidatingWebhookConfiguration", &missing.validating}} {
		data, err := rc.Clients().Get("apis", admissionv1.SchemeGroupVersion.String(), strings.ToLower(sort.kind)+"s").DoRaw(ctx)
		if err != nil {
			return missing, fmt.Errorf("listing the webhooks: %w", err)
		}
		installed, err := manifest.Parse(data)
		if err != nil {
			return missing, err
		}
		applies := func(o manifest.Object) bool { return o.Kind == sort.kind && s.isHookedBy(o) }
		path := fmt.Sprintf("/%s-%s-%s-%s", sort.verb, strings.ReplaceAll(kind.Group, ".", "-"), kind.Version, strings.ToLower(kind.Kind))
		*sort.missing = !slices.ContainsFunc(installed, applies) && (rc.Router().ServedBy(path) != nil || slices.ContainsFunc(shipped, applies))
	}
	if missing.any() {
		s.coverage.say("The operator has webhooks for %s that the cluster does not call, so specs that they might fill in or refuse were not judged.", s.key.Resource)
	}
	return missing, nil
}

func (s *subject) isHookedBy(o manifest.Object) bool {
	var configuration webhookConfiguration
	_ = o.Into(&configuration) // one that cannot be read has no rules
	resource, _, _ := strings.Cut(s.key.Resource, ".")
	for _, hook := range configuration.Webhooks {
		if slices.ContainsFunc(hook.Rules, func(rule admissionv1.RuleWithOperations) bool {
			return slices.Contains(rule.Resources, resource) || slices.Contains(rule.Resources, "*")
		}) {
			return true
		}
	}
	return false
}
