package kubelet

import (
	"crypto/tls"
	"net"
	"net/http"

	"github.com/steadyenv/steadyenv/internal/host/loopback"
	"github.com/steadyenv/steadyenv/internal/host/ports"
)

// With a colon in it, the API server would read this as a Status in YAML, and lose the text.
const refusal = "logs, exec, attach and port-forward do not work, because the pod is on a node that steadyenv simulates and has no containers"

// refuser answers the requests that the API server passes on to a node.
type refuser struct {
	server *loopback.Server
	port   int32
}

func startRefuser() (*refuser, error) {
	certificate, _, err := loopback.Certificate()
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp4", ports.Address(0))
	if err != nil {
		return nil, err
	}
	refuse := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, refusal, http.StatusBadRequest) })
	return &refuser{loopback.Serve(listener, []tls.Certificate{certificate}, refuse), int32(listener.Addr().(*net.TCPAddr).Port)}, nil
}
