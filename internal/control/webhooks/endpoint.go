package webhooks

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/steadyenv/steadyenv/internal/host/ports"
)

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
