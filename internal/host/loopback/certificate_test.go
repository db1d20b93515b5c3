package loopback

import (
	"crypto/x509"
	"testing"

	. "github.com/onsi/gomega"
)

func TestTheServingCertificateIsNoCA(t *testing.T) {
	g, roots := NewWithT(t), x509.NewCertPool()
	cert, ca, err := Certificate()
	g.Expect(err).To(Succeed())
	g.Expect(roots.AppendCertsFromPEM(ca)).To(BeTrue())
	leaf, err := x509.ParseCertificate(cert.Certificate[0])
	g.Expect(err).To(Succeed())
	g.Expect(leaf.IsCA).To(BeFalse())
	g.Expect(leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: "127.0.0.1"})).To(ConsistOf(HaveLen(2)))
}
