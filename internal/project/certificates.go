package project

import (
	"cmp"
	"context"
	"crypto/x509"
	"crypto/x509/pkix"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/steadyenv/steadyenv/internal/api/samples"
	"github.com/steadyenv/steadyenv/internal/host/certs"
)

// certificate has the fields of cert-manager's Certificate that are obeyed.
type certificate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		SecretName string   `json:"secretName"`
		CommonName string   `json:"commonName"`
		DNSNames   []string `json:"dnsNames"`
		IsCA       bool     `json:"isCA"`
	} `json:"spec"`
}

// issueCertificates adds the Secrets that cert-manager would make for the install's Certificates. One CA signs them all.
// It also makes the spare certificate, which a program gets where it expects one from any other source.
func (p *Project) issueCertificates(context.Context) error {
	ca, caKey, err := certs.NewCA("steadyenv")
	if err != nil {
		return err
	}
	issue := func(c *certificate) (_ map[string][]byte, err error) {
		cert, key := ca, caKey
		if !c.Spec.IsCA {
			cert, key, err = certs.Issue(x509.Certificate{
				Subject: pkix.Name{CommonName: c.Spec.CommonName}, DNSNames: c.Spec.DNSNames,
				ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
			}, ca, caKey)
		}
		return map[string][]byte{corev1.TLSCertKey: cert, corev1.TLSPrivateKeyKey: key, "ca.crt": ca}, err
	}
	for _, c := range all[certificate](p.install, "Certificate") {
		if c.GroupVersionKind().Group != "cert-manager.io" {
			continue
		}
		data, err := issue(c)
		fields, convertErr := runtime.DefaultUnstructuredConverter.ToUnstructured(&corev1.Secret{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}, ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: c.Spec.SecretName},
			Type: corev1.SecretTypeTLS, Data: data,
		})
		if err := cmp.Or(err, convertErr); err != nil {
			return err
		}
		p.install.objects = append(p.install.objects, samples.Object{Unstructured: &unstructured.Unstructured{Object: fields}})
	}
	spare := &certificate{}
	for _, service := range all[corev1.Service](p.install, "Service") {
		spare.Spec.DNSNames = append(spare.Spec.DNSNames, service.Name+"."+service.Namespace+".svc")
	}
	p.spareCertificate, err = issue(spare)
	return err
}
