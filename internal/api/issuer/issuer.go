// Package issuer makes the Secrets that cert-manager would make for its Certificates.
package issuer

import (
	"cmp"
	"crypto/x509"
	"crypto/x509/pkix"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadyenv/steadyenv/internal/host/certs"
)

// Spec has the fields of a Certificate's spec that are obeyed.
type Spec struct {
	SecretName     string            `json:"secretName"`
	SecretTemplate metav1.ObjectMeta `json:"secretTemplate"`
	CommonName     string            `json:"commonName"`
	DNSNames       []string          `json:"dnsNames"`
	IsCA           bool              `json:"isCA"`
}

// IsCertificate reports whether an object is a Certificate of cert-manager.
func IsCertificate(o *unstructured.Unstructured) bool {
	return o.GroupVersionKind().GroupKind() == schema.GroupKind{Group: "cert-manager.io", Kind: "Certificate"}
}

// authority signs all certificates of this process.
var authority = sync.OnceValues(func() (ca struct{ cert, key []byte }, err error) {
	ca.cert, ca.key, err = certs.NewCA("steadyenv")
	return ca, err
})

// Files returns the content of a TLS Secret with a new certificate.
func (s Spec) Files() (map[string][]byte, error) {
	ca, err := authority()
	cert, key := ca.cert, ca.key
	if err == nil && !s.IsCA {
		cert, key, err = certs.Issue(x509.Certificate{
			Subject: pkix.Name{CommonName: s.CommonName}, DNSNames: s.DNSNames,
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		}, ca.cert, ca.key)
	}
	return map[string][]byte{corev1.TLSCertKey: cert, corev1.TLSPrivateKeyKey: key, corev1.ServiceAccountRootCAKey: ca.cert}, err
}

// SecretFor returns a new Secret for a Certificate.
func SecretFor(certificate *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	var spec Spec
	fields, _ := certificate.Object["spec"].(map[string]any)
	invalid := runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &spec)
	files, unissued := spec.Files()
	secret := &corev1.Secret{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}, ObjectMeta: spec.SecretTemplate, Type: corev1.SecretTypeTLS, Data: files}
	secret.Namespace, secret.Name = certificate.GetNamespace(), spec.SecretName
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, "cert-manager.io/certificate-name", certificate.GetName())
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(secret)
	return &unstructured.Unstructured{Object: fields}, cmp.Or(invalid, unissued, err)
}
