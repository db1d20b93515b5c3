package plane

import (
	"cmp"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"os"
	"path/filepath"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/host/certs"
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
	cert, key, err := certs.NewCA("steadyenv clients")
	return errors.Join(err, os.WriteFile(a.certFile, cert, 0o600), os.WriteFile(a.keyFile, key, 0o600))
}

func (a *fileAuthn) Stop() error { return nil }

func (a *fileAuthn) AddUser(user envtest.User, base *rest.Config) (_ *rest.Config, err error) {
	ca, caErr := os.ReadFile(a.certFile)
	key, keyErr := os.ReadFile(a.keyFile)
	cfg, template := rest.CopyConfig(base), x509.Certificate{
		Subject: pkix.Name{CommonName: user.Name, Organization: user.Groups}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	cfg.CertData, cfg.KeyData, err = certs.Issue(template, ca, key)
	return cfg, cmp.Or(caErr, keyErr, err)
}
