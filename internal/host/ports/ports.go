// Package ports reserves loopback TCP ports for servers that bind them later.
package ports

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
)

// Loopback is where everything listens.
const Loopback = "127.0.0.1"

// The range lies below every system's ephemeral ports, so that no outgoing
// connection takes a reserved port while it is unbound.
const first, count = 20000, 10000

// Set holds reservations. Each is a UDP socket with the port's number: other
// processes see it, it leaves TCP free, and it ends with its process.
type Set struct{ claims []net.PacketConn }

// Reserve returns a port that is free now and that no other Set will return.
func (s *Set) Reserve() (port int, err error) {
	for range 200 {
		port = first + rand.IntN(count)
		if err = s.ReserveThis(port); err == nil {
			return port, nil
		}
	}
	return 0, fmt.Errorf("no free port on %s: %w", Loopback, err)
}

// Release ends the reservations.
func (s *Set) Release() {
	for _, claim := range s.claims {
		_ = claim.Close()
	}
	s.claims = nil
}

// Address returns the loopback address with the given port.
func Address(port int) string { return net.JoinHostPort(Loopback, strconv.Itoa(port)) }

// ReserveThis is [Set.Reserve] for one port.
func (s *Set) ReserveThis(port int) error {
	claim, err := net.ListenPacket("udp4", Address(port))
	if err != nil {
		return err
	}
	probe, err := net.Listen("tcp4", Address(port))
	if err != nil {
		return errors.Join(err, claim.Close())
	}
	s.claims = append(s.claims, claim)
	return probe.Close()
}
