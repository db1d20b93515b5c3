package plane

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// fileAuthn gives users client certificates, as envtest's authenticator does.
// That one keeps its CA's key in memory, where no later process can get it.
type fileAuthn struct{ certFile, keyFile string }

func (a *fileAuthn) Configure(dir string, args *envtest.Arguments) error {
	a.certFile, a.keyFile = filepath.Join(dir, "client-cert-auth-ca.crt"), filepath.Join(dir, "client-cert-auth-ca.key")
	args.Set("client-ca-file", a.certFile)
	return nil
}

func (a *fileAuthn) Start() error {
	cert, key, err := issue(&x509.Certificate{Subject: pkix.Name{CommonName: "steadyenv clients"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}, nil)
	return errors.Join(err, os.WriteFile(a.certFile, cert, 0o600), os.WriteFile(a.keyFile, key, 0o600))
}

func (a *fileAuthn) Stop() error { return nil }

func (a *fileAuthn) AddUser(user envtest.User, base *rest.Config) (*rest.Config, error) {
	ca, err := tls.LoadX509KeyPair(a.certFile, a.keyFile)
	if err != nil {
		return nil, err
	}
	cfg := rest.CopyConfig(base)
	cfg.CertData, cfg.KeyData, err = issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: user.Name, Organization: user.Groups}, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, &ca)
	return cfg, err
}

// issue returns a certificate and its key in PEM. Without a CA, it signs itself.
func issue(template *x509.Certificate, ca *tls.Certificate) (certPEM, keyPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(0, 0, 7)
	ca = cmp.Or(ca, &tls.Certificate{Leaf: template, PrivateKey: key})
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	if err != nil {
		return nil, nil, err
	}
	keyPEM, err = keyutil.MarshalPrivateKeyToPEM(key)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), keyPEM, err
}
