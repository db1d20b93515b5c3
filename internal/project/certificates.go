package project

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/steadyenv/steadyenv/internal/api/issuer"
	"github.com/steadyenv/steadyenv/internal/api/samples"
)

// issueCertificates adds the Secrets that cert-manager would make for the install's Certificates.
// It also makes the spare certificate, which a program gets where it expects one from any other source.
func (p *Project) issueCertificates(context.Context) (err error) {
	for _, o := range those(p.install.objects, func(o samples.Object) bool { return issuer.IsCertificate(o.Unstructured) }) {
		secret, err := issuer.SecretFor(o.Unstructured)
		if err != nil {
			return fmt.Errorf("%s: %w", o, err)
		}
		p.install.objects = append(p.install.objects, samples.Object{Unstructured: secret})
	}
	var spare issuer.Spec
	for _, service := range all[corev1.Service](p.install, "Service") {
		spare.DNSNames = append(spare.DNSNames, service.Name+"."+service.Namespace+".svc")
	}
	p.spareCertificate, err = spare.Files()
	return err
}
