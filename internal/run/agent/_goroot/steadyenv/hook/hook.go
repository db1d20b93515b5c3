// Package hook stands between the patched packages and the agent. A change to it
// recompiles all that an operator depends on, and a change to the agent does not.
package hook

import (
	"io"
	"time"
)

// Route returns the address to use for a "dial", a "listen" or a "lookup". It is nil until the agent has started.
var Route func(action, address string) (string, error)

// Agent is nil unless the agent is connected.
var Agent interface {
	// Call may add to a request's header. Its result is called with the response's body, or with nil.
	Call(method, host, uri string, header map[string][]string) (answered func(io.ReadCloser) io.ReadCloser)
	// WorksFor names the controller of the calling goroutine.
	WorksFor(controller string)
	// Took and Done enclose the work on an item of a queue. merges is set if an item that is taken loses its timer.
	Took(queue, item any, merges bool)
	Done(queue, item any)
	// Delay takes over an item's delay, and calls add at its end. forget is set for a retry, and ends its back-off.
	Delay(queue, item any, delay time.Duration, add, forget func())
	// Failed gives the error, or nil, of the calling goroutine's work on an item, or an informer's error.
	Failed(err error)
	// Key returns the two primes and the private exponent of an RSA key, or nil.
	Key(bits int) [][]byte
	// Panicked is called while the frames of a panic are still on the stack.
	Panicked(value any)
}
