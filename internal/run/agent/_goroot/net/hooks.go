package net

import (
	"errors"
	"internal/stringslite"
	"net/netip"
	"steadyenv/hook"
)

func steadyRoute(action, address string) (string, error) {
	if hook.Route == nil {
		return "", errors.New("steadyenv's agent allows no networking before it has started")
	}
	return hook.Route(action, address)
}

// steadyDial sees a dial before its name is resolved.
func steadyDial(network, address string) (string, error) {
	if stringslite.HasPrefix(network, "unix") {
		return address, nil
	}
	routed, err := steadyRoute("dial", address)
	if err != nil {
		return "", &OpError{Op: "dial", Net: network, Err: err}
	}
	return routed, nil
}

// steadySocket sees every IP socket, and returns the network and the addresses to use.
func steadySocket(network string, local, remote sockaddr, action string) (string, sockaddr, sockaddr, error) {
	end := &remote
	if action == "listen" {
		end = &local
	}
	routed, err := steadyRoute(action, (*end).String())
	if err != nil || routed == (*end).String() {
		return network, local, remote, err
	}
	address, err := netip.ParseAddrPort(routed)
	switch (*end).(type) {
	case *TCPAddr:
		network, *end = "tcp", TCPAddrFromAddrPort(address)
	case *UDPAddr:
		network, *end = "udp", UDPAddrFromAddrPort(address)
	default:
		err = errors.New("steadyenv's agent allows no raw sockets")
	}
	return network, local, remote, err
}

func steadyLookup(host string) ([]string, error) {
	ip, err := steadyRoute("lookup", host)
	if err != nil {
		return nil, &DNSError{Err: err.Error(), Name: host, IsNotFound: true}
	}
	return []string{ip}, nil
}

func steadyLookupIP(host string) ([]IPAddr, error) {
	ips, err := steadyLookup(host)
	if err != nil {
		return nil, err
	}
	return []IPAddr{{IP: ParseIP(ips[0])}}, nil
}

// steadyCanonical completes a Service's name as a cluster's name server would. Operators find the cluster's domain that way.
func steadyCanonical(host string) (string, error) {
	host = stringslite.TrimSuffix(host, ".")
	if _, err := steadyLookup(host); err != nil {
		return "", err
	}
	switch {
	case stringslite.HasSuffix(host, ".svc"):
		host += ".cluster.local"
	case host == "kubernetes.default":
		host += ".svc.cluster.local"
	}
	return host + ".", nil
}

// steadyQuery stands in for each question to a name server.
func steadyQuery(name string) error {
	if _, err := steadyLookup(stringslite.TrimSuffix(name, ".")); err != nil {
		return err
	}
	return &DNSError{Err: "a stand-in has an address and no other records", Name: name, IsNotFound: true}
}
