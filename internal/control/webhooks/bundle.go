package webhooks

import (
	"fmt"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/steadyenv/steadyenv/internal/api/manifest"
)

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
