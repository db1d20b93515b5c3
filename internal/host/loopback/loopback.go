// Package loopback runs HTTPS servers that stop at once.
package loopback

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// Silent swallows net/http's complaints about connections that were cut on purpose.
var Silent = log.New(io.Discard, "", 0)

// Server is a running HTTPS server.
type Server struct {
	http     *http.Server
	listener net.Listener
	cancel   context.CancelFunc
	done     chan struct{}
	conns    sync.Map // the open ones
}

// Serve answers on listener, over HTTP/2 and HTTP/1.1.
func Serve(listener net.Listener, certs []tls.Certificate, handler http.Handler) *Server {
	return ServeWith(listener, &tls.Config{Certificates: certs, MinVersion: tls.VersionTLS12}, handler)
}

// ServeWith is [Serve] with a TLS configuration of the caller's.
func ServeWith(listener net.Listener, config *tls.Config, handler http.Handler) *Server {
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
