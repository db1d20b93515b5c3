// Package forward passes connections on to another address, byte for byte.
package forward

import (
	"context"
	"io"
	"net"
	"sync"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// Forwarder is a second address of a server, which can be taken away again.
type Forwarder struct {
	listener net.Listener
	cancel   context.CancelFunc
	running  sync.WaitGroup
}

// Start listens on from, and connects each caller to to. Both are of the same network.
func Start(network, from, to string) (*Forwarder, error) {
	listener, err := net.Listen(network, from)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	f := &Forwarder{listener: listener, cancel: cancel}
	f.running.Go(func() {
		for {
			caller, err := listener.Accept()
			if err == nil {
				f.running.Go(func() { connect(ctx, caller, network, to) })
			} else if poll.Pause(ctx, 10*time.Millisecond) != nil { // unless Close was called, Accept may only lack a descriptor for the moment
				return
			}
		}
	})
	return f, nil
}

func connect(ctx context.Context, caller net.Conn, network, to string) {
	defer caller.Close()
	server, err := (&net.Dialer{}).DialContext(ctx, network, to)
	if err != nil {
		return // the caller sees its connection closed
	}
	hangUp := func() { _, _ = caller.Close(), server.Close() }
	defer context.AfterFunc(ctx, hangUp)()
	var copying sync.WaitGroup
	for _, ends := range [][2]net.Conn{{server, caller}, {caller, server}} {
		copying.Go(func() {
			defer hangUp()
			_, _ = io.Copy(ends[0], ends[1]) // either end may hang up at any time
		})
	}
	copying.Wait()
}

// Close cuts every connection, and frees the address.
func (f *Forwarder) Close() {
	f.cancel()
	_ = f.listener.Close() // fails only if it is closed already
	f.running.Wait()
}
