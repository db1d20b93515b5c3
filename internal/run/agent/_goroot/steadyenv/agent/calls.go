package agent

import (
	"io"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"steadyenv/wire"
)

// call is a request to the API server, and then the body of its response.
type call struct {
	io.ReadCloser
	agent *agent
	id    string
	ended func()

	// These are guarded by the agent's lock.
	waiter uint64
	read   int
}

var lastCall atomic.Int64

// Call follows the requests to the API server, except for streams such as a log or an exec, which need never end.
func (a *agent) Call(method, host, uri string, header map[string][]string) func(io.ReadCloser) io.ReadCloser {
	if host != a.api && !strings.HasPrefix(host, "kubernetes.default") || header["Upgrade"] != nil || strings.Contains(uri, "follow=true") {
		return func(body io.ReadCloser) io.ReadCloser { return body }
	}
	c := &call{agent: a, id: strconv.FormatInt(lastCall.Add(1), 10), ended: func() {}}
	if strings.Contains(uri, "/leases/") {
		a.renewing.Add(1)
		c.ended = sync.OnceFunc(func() { a.renewing.Add(-1) })
	}
	header[wire.CallHeader] = []string{c.id}
	if method != "GET" {
		header[wire.SourceHeader] = []string{strconv.QuoteToASCII(callers().source)}
	}
	a.change(func() {
		header[wire.ReconcileHeader] = []string{strconv.FormatUint(a.reconcileOf(runtime.SteadyCaller()), 10)}
	})
	c.await()
	return func(body io.ReadCloser) io.ReadCloser {
		c.got(0)
		if c.ReadCloser = body; body == nil {
			c.ended()
		}
		return c
	}
}

func (c *call) await() {
	c.agent.change(func() {
		c.waiter, _ = runtime.SteadyCaller()
		c.agent.calls[c] = true
	})
}

func (c *call) got(bytes int) {
	c.agent.change(func() {
		c.read += bytes
		delete(c.agent.calls, c)
	})
}

func (c *call) Read(p []byte) (int, error) {
	c.await()
	n, err := c.ReadCloser.Read(p)
	c.got(n)
	return n, err
}

func (c *call) Close() error {
	defer c.ended()
	return c.ReadCloser.Close()
}
