package webhooks

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/api/hooklist"
	"github.com/steadyenv/steadyenv/internal/control/blueprint"
	"github.com/steadyenv/steadyenv/internal/control/conversion"
	"github.com/steadyenv/steadyenv/internal/host/ports"
)

// ConversionPath is where controller-runtime serves conversion.
const ConversionPath = "/convert"

// Address is where a cluster's webhooks are served.
type Address struct {
	Listen  string // host:port to bind
	Public  string // host:port that the API server calls
	CertDir string
	CA      []byte
}

// Conversion is what convertible CRDs point at.
func (a Address) Conversion() conversion.Address {
	return conversion.Address{URL: "https://" + a.Public + ConversionPath, CA: a.CA}
}

// Prepare returns a copy of the options with an address, a certificate, and the
// configurations pointed at them, as envtest does. It uses the earlier endpoint, if one is given and is free.
func Prepare(o envtest.WebhookInstallOptions, w blueprint.Webhooks, reserved *ports.Set, dir string, earlier Endpoint) (envtest.WebhookInstallOptions, Address, error) {
	o.LocalServingHost = cmp.Or(o.LocalServingHost, ports.Loopback)
	var err error
	reuse := earlier.Port != 0 && o.LocalServingHost == ports.Loopback && o.LocalServingHostExternalName == "" &&
		(o.LocalServingPort == earlier.Port || o.LocalServingPort == 0 && reserved.ReserveThis(earlier.Port) == nil)
	if reuse {
		o.LocalServingPort = earlier.Port
	}
	if o.LocalServingPort == 0 {
		if o.LocalServingPort, err = reserved.Reserve(); err != nil {
			return o, Address{}, err
		}
	}
	paths, userDir := o.Paths, o.LocalServingCertDir
	o.Paths, o.MutatingWebhooks, o.ValidatingWebhooks = nil, nil, nil
	err = o.PrepWithoutInstalling()
	if made := o.LocalServingCertDir; made != userDir {
		// In our directory the certificate is swept if the process is killed.
		o.LocalServingCertDir = filepath.Join(dir, "webhook-certs")
		err = errors.Join(err, os.RemoveAll(o.LocalServingCertDir), os.Rename(made, o.LocalServingCertDir), os.RemoveAll(made))
	}
	if reuse && err == nil {
		o.LocalServingCAData, err = earlier.CA, earlier.write(o.LocalServingCertDir)
	}
	port := strconv.Itoa(o.LocalServingPort)
	a := Address{
		Listen:  net.JoinHostPort(o.LocalServingHost, port),
		Public:  net.JoinHostPort(cmp.Or(o.LocalServingHostExternalName, o.LocalServingHost), port),
		CertDir: o.LocalServingCertDir, CA: o.LocalServingCAData,
	}
	o.Paths, o.MutatingWebhooks, o.ValidatingWebhooks = paths, copies(w.Mutating), copies(w.Validating)
	for _, config := range o.MutatingWebhooks {
		for i := range config.Webhooks {
			a.point(&config.Webhooks[i].ClientConfig)
		}
	}
	for _, config := range o.ValidatingWebhooks {
		for i := range config.Webhooks {
			a.point(&config.Webhooks[i].ClientConfig)
		}
	}
	return o, a, err
}

func copies[T interface{ DeepCopy() T }](in []T) (out []T) {
	for _, item := range in {
		out = append(out, item.DeepCopy())
	}
	return out
}

// point sends a webhook's calls to the address. A URL stays if a server of the
// suite's own could be behind it: it is on this machine, or has its own CA.
func (a Address) point(c *admissionv1.WebhookClientConfig) {
	target, own := c.URL, c.CABundle
	c.CABundle = a.CA
	if c.Service != nil && c.Service.Path != nil {
		c.URL, c.Service = ptr.To("https://"+a.Public+"/"+*c.Service.Path), nil
	}
	if target == nil {
		return
	}
	u, err := url.Parse(*target)
	switch block, _ := pem.Decode(own); {
	case err != nil: // the server will say what is wrong with it
	case block != nil:
		c.CABundle = slices.Concat(a.CA, own)
	case !isLocal(u.Hostname()):
		u.Host = a.Public
		c.URL = ptr.To(u.String())
	}
}

func isLocal(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

// reaches reports whether a URL leads to the address.
func (a Address) reaches(u *url.URL) bool {
	host, port, _ := net.SplitHostPort(a.Listen) // Prepare has joined it
	return u.Host == a.Public || u.Port() == port && (u.Hostname() == host || u.Hostname() == "localhost" && isLocal(host))
}

// Hook is a webhook with a URL.
type Hook struct {
	hooklist.Hook
	Path string
}

// Sort returns the hooks whose URL leads to the address, and those whose URL leads elsewhere.
func (a Address) Sort(hooks []hooklist.Hook) (here, elsewhere []Hook) {
	for _, hook := range hooks {
		if hook.Config.URL == nil {
			continue
		}
		switch u, err := url.Parse(*hook.Config.URL); {
		case err != nil:
		case a.reaches(u):
			here = append(here, Hook{hook, CleanPath(u.Path)})
		default:
			elsewhere = append(elsewhere, Hook{hook, CleanPath(u.Path)})
		}
	}
	return here, elsewhere
}

// Answers returns an error unless a server that the hook's CA vouches for is at its
// URL. A server on another machine is not contacted.
func (h Hook) Answers(ctx context.Context) error {
	u, err := url.Parse(*h.Config.URL)
	if err != nil || !isLocal(u.Hostname()) {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(h.Config.CABundle)
	dialer := tls.Dialer{Config: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}}
	conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "443")))
	if err != nil {
		return err
	}
	return conn.Close()
}

// Endpoint is a port on loopback and its serving certificate. A kept cluster
// uses its last holder's again, so that the CRDs which point there need not change.
type Endpoint struct {
	Port          int
	CA, Cert, Key []byte
}

// Endpoint returns the zero value for an address that is not on loopback.
func (a Address) Endpoint() (e Endpoint, err error) {
	address, err := netip.ParseAddrPort(a.Public)
	if err != nil || address.Addr().String() != ports.Loopback || a.Listen != a.Public {
		return Endpoint{}, nil
	}
	e.Port, e.CA = int(address.Port()), a.CA
	if e.Cert, err = os.ReadFile(filepath.Join(a.CertDir, "tls.crt")); err == nil {
		e.Key, err = os.ReadFile(filepath.Join(a.CertDir, "tls.key"))
	}
	return e, err
}

func (e Endpoint) write(dir string) error {
	return errors.Join(os.WriteFile(filepath.Join(dir, "tls.crt"), e.Cert, 0o600), os.WriteFile(filepath.Join(dir, "tls.key"), e.Key, 0o600))
}
