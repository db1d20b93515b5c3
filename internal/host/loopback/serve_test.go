package loopback

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"testing"

	. "github.com/onsi/gomega"
)

func TestAServerThatMayComeBackAvoidsHTTP2(t *testing.T) {
	g, roots := NewWithT(t), x509.NewCertPool()
	cert, ca, err := Certificate()
	g.Expect(roots.AppendCertsFromPEM(ca), err).To(BeTrue())
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	g.Expect(err).To(Succeed())
	defer Serve(listener, []tls.Certificate{cert}, http.NotFoundHandler()).Close()
	conn, err := tls.Dial("tcp", listener.Addr().String(), &tls.Config{RootCAs: roots, NextProtos: []string{"h2", "http/1.1"}})
	g.Expect(err).To(Succeed())
	defer conn.Close()
	g.Expect(conn.ConnectionState().NegotiatedProtocol).To(Equal("http/1.1"))
}
