package project

import (
	"cmp"
	"encoding/base64"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/manifest"
	"github.com/steadyenv/steadyenv/internal/api/samples"
	"github.com/steadyenv/steadyenv/internal/control/webhooks"
)

func isWebhookConfiguration(o samples.Object) bool {
	return o.GetKind() == "MutatingWebhookConfiguration" || o.GetKind() == "ValidatingWebhookConfiguration"
}

// converts reports whether the API server would call a webhook for a CRD.
func converts(crd *crd) bool { return crdstate.Converts(crd) && len(crd.Spec.Versions) > 1 }

// targetOf returns the Service that an admission webhook calls, or nil. A conversion webhook's reference has the same fields.
func targetOf(hook any) *apiextensionsv1.ServiceReference {
	fields, _ := hook.(map[string]any)
	config, _ := fields["clientConfig"].(map[string]any)
	service, isService := config["service"].(map[string]any)
	target := &apiextensionsv1.ServiceReference{}
	if !isService || runtime.DefaultUnstructuredConverter.FromUnstructured(service, target) != nil {
		return nil
	}
	return target
}

func pathOf(target *apiextensionsv1.ServiceReference) string {
	if target == nil {
		return webhooks.ConversionPath
	}
	return webhooks.CleanPath(ptr.Deref(target.Path, ""))
}

// assignWebhooks gives each webhook to the container behind its Service. It drops the admission webhooks that have none.
func (p *Project) assignWebhooks() {
	in := p.install
	for _, crd := range those(in.crds, converts) {
		if !in.assign(crd.Spec.Conversion.Webhook.ClientConfig.Service) {
			p.note("No program serves the conversion of %s, so only its stored version works.", crd.Name)
		}
	}
	for _, o := range those(in.objects, isWebhookConfiguration) {
		hooks, _ := o.Object["webhooks"].([]any)
		served := those(hooks, func(hook any) bool { return in.assign(targetOf(hook)) })
		if len(served) < len(hooks) {
			p.note("%d webhooks of %s are not called, since no program is behind their Service.", len(hooks)-len(served), o.GetName())
			data, _ := o.MarshalJSON() // it has been read from JSON
			p.UnservedWebhooks = append(p.UnservedWebhooks, manifest.Object{Kind: o.GetKind(), JSON: data})
		}
		o.Object["webhooks"] = append([]any{}, served...)
	}
}

// expectWebhooks lets the operator serve any path, if nobody serves the install's webhooks and it may configure its own.
func (p *Project) expectWebhooks() {
	in, c := p.install, p.operator
	configurations := admissionv1.Resource("validatingwebhookconfigurations")
	if !c.rights.allow(configurations, "create") || slices.ContainsFunc(in.objects, isWebhookConfiguration) {
		return
	}
	for _, service := range all[corev1.Service](in, "Service") {
		in.assign(&apiextensionsv1.ServiceReference{Namespace: service.Namespace, Name: service.Name, Path: ptr.To(webhooks.AnyPath)})
	}
	if !slices.ContainsFunc(in.containers, func(other *program) bool { return slices.Contains(other.webhookPaths, webhooks.AnyPath) }) {
		c.webhookPaths = append(c.webhookPaths, webhooks.AnyPath)
	}
}

// assign reports whether a container serves a webhook, and notes the path and port there.
func (in *install) assign(target *apiextensionsv1.ServiceReference) bool {
	for _, service := range all[corev1.Service](in, "Service") {
		if target == nil || service.Name != target.Name || service.Namespace != cmp.Or(target.Namespace, defaultNamespace) {
			continue
		}
		i := slices.IndexFunc(service.Spec.Ports, func(port corev1.ServicePort) bool { return port.Port == ptr.Deref(target.Port, 443) })
		behind := those(in.containers, func(c *program) bool {
			selected := c.pod.Namespace == service.Namespace && labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(c.pod.Labels))
			return selected && (c.isKnown() || c.rights.customWrites() > 0)
		})
		if i < 0 || len(behind) == 0 {
			continue
		}
		port := cmp.Or(service.Spec.Ports[i].TargetPort, intstr.FromInt32(service.Spec.Ports[i].Port))
		server := slices.MinFunc(behind, func(a, b *program) int {
			return cmp.Or(firstIf(a.declared(port) > 0, b.declared(port) > 0), firstIf(a.isKnown(), b.isKnown()))
		})
		server.webhookPort = server.number(port)
		server.webhookPaths = sets.List(sets.New(server.webhookPaths...).Insert(pathOf(target)))
		return true
	}
	return false
}

// declared returns the number of a port that the container lists, or 0.
func (c *program) declared(port intstr.IntOrString) int {
	for _, listed := range c.container.Ports {
		if port == intstr.FromString(listed.Name) || port == intstr.FromInt32(listed.ContainerPort) {
			return int(listed.ContainerPort)
		}
	}
	return 0
}

func (c *program) number(port intstr.IntOrString) int {
	return cmp.Or(c.declared(port), port.IntValue())
}

// pointed returns a copy of a webhook configuration that calls the cluster's webhook address.
func pointed(o samples.Object, to webhooks.Address) samples.Object {
	o.Unstructured = o.DeepCopy()
	point(o.Object, to, "")
	return o
}

// point has each webhook of a configuration that calls a Service call the cluster's webhook address instead, at its path after a prefix.
func point(configuration map[string]any, to webhooks.Address, prefix string) {
	hooks, _ := configuration["webhooks"].([]any)
	for _, hook := range hooks {
		if target := targetOf(hook); target != nil {
			url := "https://" + to.Public + prefix + pathOf(target)
			hook.(map[string]any)["clientConfig"] = map[string]any{"url": url, "caBundle": base64.StdEncoding.EncodeToString(to.CA)}
		}
	}
}

// pointedCRD returns a shallow copy of a CRD whose conversion calls the cluster's webhook address.
func pointedCRD(shipped *crd, to webhooks.Address) *crd {
	copied := *shipped
	if copied.Spec.Conversion = nil; converts(shipped) {
		copied.Spec.Conversion = shipped.Spec.Conversion.DeepCopy()
		config := copied.Spec.Conversion.Webhook.ClientConfig
		*config = apiextensionsv1.WebhookClientConfig{URL: ptr.To("https://" + to.Public + pathOf(config.Service)), CABundle: to.CA}
	}
	return &copied
}
