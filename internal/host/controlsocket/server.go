// Package controlsocket lets one steadyenv command give orders to another that holds clusters.
//
// The holder listens on a Unix socket in a directory that only its user can open. So the
// file system keeps other users out, and the socket's answer shows that the holder lives.
package controlsocket

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/host/workdir"
)

const socketFile, infoFile = "control.sock", "control.json"

// Verb names an order.
type Verb string

// The orders.
const (
	Settle Verb = "settle"
	Reset  Verb = "reset"
	// Down is answered only when the holder has closed its [Server].
	Down Verb = "down"
)

// Info describes a holder. It is in a file, so that one that is suspended can be listed too.
type Info struct {
	PID int
	// Up tells `steadyenv up` from `steadyenv run`.
	Up bool
	// Servers has the URLs in its Kubeconfig, which is a file.
	Servers    []string
	Kubeconfig string
	// Idle is how long it stays without being used, or 0 for no limit.
	Idle time.Duration
}

// Server is a holder's end of the socket.
type Server struct {
	dir    *workdir.Dir
	http   *http.Server
	closed chan struct{}
}

// Listen makes this process a holder. obey is called for each order, perhaps for
// several at once, with a context that ends at the order's time-out or when its sender does.
func Listen(ctx context.Context, info Info, obey func(context.Context, Verb) error) (*Server, error) {
	dir, err := workdir.NewShort(ctx)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("unix", filepath.Join(dir.Path, socketFile))
	if err != nil {
		return nil, errors.Join(err, dir.Remove())
	}
	s := &Server{dir: dir, closed: make(chan struct{})}
	orders := http.NewServeMux()
	orders.HandleFunc("POST /{verb}/{timeout}", func(w http.ResponseWriter, req *http.Request) {
		verb := Verb(req.PathValue("verb"))
		timeout, err := time.ParseDuration(req.PathValue("timeout"))
		ctx, cancel := poll.Within(req.Context(), timeout)
		defer cancel()
		if err == nil {
			err = obey(ctx, verb)
		}
		if err == nil && verb == Down {
			err = poll.Receive(ctx, s.closed)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
	s.http = &http.Server{Handler: orders, BaseContext: func(net.Listener) context.Context { return context.WithoutCancel(ctx) }}
	go func() { _ = s.http.Serve(listener) }() // until Close

	info.PID = os.Getpid()
	text, err := json.Marshal(info)
	if err := errors.Join(err, workdir.WriteFile(filepath.Join(dir.Path, infoFile), text, 0o600)); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// ID returns the name by which people can choose this holder.
func (s *Server) ID() string { return idOf(s.dir.Path) }

// Close removes the socket, and lets the answers that are due go out. It is the holder's last act.
func (s *Server) Close() error {
	_ = s.dir.Remove() // Windows removes no socket that is open, so this is done again below
	close(s.closed)
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	_ = s.http.Shutdown(ctx) // a sender that gets no answer says so
	return s.dir.Remove()
}
