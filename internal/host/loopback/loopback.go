// Package loopback runs HTTPS servers that stop at once.
package loopback

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/host/certs"
	"github.com/steadyenv/steadyenv/internal/host/ports"
)

// Silent swallows net/http's complaints about connections that were cut on purpose.
var Silent = log.New(io.Discard, "", 0)

// Server is a running HTTPS server.
type Server struct {
	// Port is where it listens, and CA has signed its certificate. Only [Listen] sets them.
	Port     int
	CA       []byte
	http     *http.Server
	listener net.Listener
	cancel   context.CancelFunc
	done     chan struct{}
	conns    sync.Map // the open ones
}

// Serve answers on listener, and prefers HTTP/1.1. Go's HTTP/2 client keeps a connection that was closed before its first use
// for five seconds, and fails the next request on it, even if the server has come back by then.
func Serve(listener net.Listener, certs []tls.Certificate, handler http.Handler) *Server {
	return serve(listener, &tls.Config{Certificates: certs, NextProtos: []string{"http/1.1"}, MinVersion: tls.VersionTLS12}, handler)
}

// Listen answers over HTTP/2 and HTTP/1.1 on a free port, with a new [Certificate]. clientAuth says whether callers are asked for theirs.
func Listen(clientAuth tls.ClientAuthType, handler http.Handler) (*Server, error) {
	cert, ca, err := Certificate()
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp4", ports.Address(0))
	if err != nil {
		return nil, err
	}
	s := serve(listener, &tls.Config{Certificates: []tls.Certificate{cert}, ClientAuth: clientAuth, MinVersion: tls.VersionTLS12}, handler)
	s.Port, s.CA = listener.Addr().(*net.TCPAddr).Port, ca
	return s, nil
}

func serve(listener net.Listener, config *tls.Config, handler http.Handler) *Server {
	ctx, cancel := context.WithCancel(context.Background())
	s := &Server{listener: listener, cancel: cancel, done: make(chan struct{}), http: &http.Server{
		Handler:           handler,
		TLSConfig:         config,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: time.Minute,
		ErrorLog:          Silent,
	}}
	s.http.ConnState = func(conn net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			s.conns.Store(conn, nil)
		case http.StateClosed, http.StateHijacked:
			s.conns.Delete(conn)
		}
	}
	go func() {
		defer close(s.done)
		defer listener.Close()
		_ = s.http.ServeTLS(listener, "", "") // returns when closed
	}()
	return s
}

// Close cuts every connection and frees the port. A graceful shutdown would
// spend a second on each idle HTTP/2 connection.
func (s *Server) Close() {
	_ = s.http.Close()
	s.cancel() // ends upgraded connections too
	<-s.done
}

// HangUp is Close for a server that may come back. It returns when each caller
// has closed its end, and so will not send its next request on a dead connection.
func (s *Server) HangUp() {
	_ = s.listener.Close()
	<-s.done
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	_ = poll.Until(ctx, func(context.Context) (open error) {
		for conn := range s.conns.Range {
			_ = conn.(*tls.Conn).NetConn().(*net.TCPConn).CloseWrite()
			open = errors.New("a connection is open")
		}
		return open
	})
	s.Close()
}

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
