package loopback

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"

	"github.com/steadyenv/steadyenv/internal/host/certs"
)

// Certificate returns a serving certificate for loopback and for the names under which a pod knows its API server,
// and in PEM the CA that signed it. They are two, since rustls refuses a CA that serves.
func Certificate() (tls.Certificate, []byte, error) {
	ca, caKey, caErr := certs.NewCA("steadyenv CA")
	cert, key, certErr := certs.Issue(x509.Certificate{
		Subject: pkix.Name{CommonName: "steadyenv"}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		DNSNames:    []string{"localhost", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}, ca, caKey)
	pair, err := tls.X509KeyPair(cert, key)
	return pair, ca, cmp.Or(caErr, certErr, err)
}
