package webhooks

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/host/loopback"
)

// Remote is a backend in another process, which serves with the router's certificate.
type Remote struct {
	http.Handler
	Paths      []string
	base       *url.URL
	transport  *http.Transport
	asDeployed bool
}

// AnyPath stands, among a process's paths, for all that begin with it. The process gets them without that beginning.
const AnyPath = "/steadyenv-any"

// NewRemote returns a backend that passes the given paths on to hostPort.
func NewRemote(a Address, hostPort string, paths []string) (*Remote, error) {
	roots := x509.NewCertPool()
	host, _, err := net.SplitHostPort(a.Listen)
	if err != nil || !roots.AppendCertsFromPEM(a.CA) {
		return nil, errors.Join(errors.New("the webhook address is unusable"), err)
	}
	r := &Remote{base: &url.URL{Scheme: "https", Host: hostPort}, transport: &http.Transport{
		TLSClientConfig:     &tls.Config{RootCAs: roots, ServerName: host, MinVersion: tls.VersionTLS12},
		MaxIdleConnsPerHost: 32,
	}}
	for _, path := range paths {
		r.Paths = append(r.Paths, CleanPath(path))
	}
	r.Handler = &httputil.ReverseProxy{
		Rewrite: func(req *httputil.ProxyRequest) {
			req.Out.URL.Path = strings.TrimPrefix(req.Out.URL.Path, AnyPath)
			req.SetURL(r.base)
		},
		Transport: r.transport, ErrorLog: loopback.Silent,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, "the operator's process does not answer: "+err.Error(), http.StatusInternalServerError)
		},
	}
	return r, nil
}

// TakeAsDeployed is for a process that has a certificate of its own, for a name other than loopback's, and that may leave some
// of its paths unserved. Call it before the first request.
func (r *Remote) TakeAsDeployed() {
	r.asDeployed, r.transport.TLSClientConfig.InsecureSkipVerify = true, true
}

// Serves reports whether path is one of the process's.
func (r *Remote) Serves(path string) bool {
	return slices.Contains(r.Paths, path) || strings.HasPrefix(path, AnyPath) && slices.Contains(r.Paths, AnyPath)
}

// Check asks the process for each hook of its own. A request without a review
// runs no admission handler, and is answered with 404 only if the path is unknown.
func (r *Remote) Check(ctx context.Context, hooks []Hook) error {
	for _, hook := range hooks {
		if !r.Serves(hook.Path) {
			continue
		}
		target := r.base.JoinPath(strings.TrimPrefix(hook.Path, AnyPath)).String()
		code, err := r.status(ctx, http.MethodPost, target)
		var certificate *tls.CertificateVerificationError
		switch {
		case errors.As(err, &certificate):
			return poll.Final(fmt.Errorf("it does not serve with the certificate in STEADYENV_WEBHOOK_CERT_DIR: %w", err))
		case err != nil:
			return fmt.Errorf("%s does not answer (is it listening on STEADYENV_WEBHOOK_PORT?): %w", hook.What, err)
		case code == http.StatusNotFound && !r.asDeployed:
			return poll.Final(fmt.Errorf("%s is configured, but the process does not serve %s; "+
				"set WebhookPaths if it serves only some webhooks", hook.What, hook.Path))
		}
	}
	return nil
}

// Get returns the status with which the process answers a URL.
func (r *Remote) Get(ctx context.Context, url string) (int, error) {
	return r.status(ctx, http.MethodGet, url)
}

func (r *Remote) status(ctx context.Context, method, url string) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return 0, err
	}
	resp, err := r.transport.RoundTrip(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, io.LimitReader(resp.Body, 1<<20))
	return resp.StatusCode, err
}

// Close closes the connections to the process.
func (r *Remote) Close() { r.transport.CloseIdleConnections() }
