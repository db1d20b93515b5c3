// Package webhooks owns a cluster's webhook address: it installs the
// configurations, routes calls to operators, and proves that they arrive.
package webhooks

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadyenv/steadyenv/internal/api/inforce"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/host/loopback"
)

// Owner is an operator. Its replicas share its paths.
type Owner interface{ Name() string }

// Backend is one replica's webhook server.
type Backend interface {
	http.Handler
	Serves(path string) bool
}

// Converter is a backend that can tell which kinds it converts.
type Converter interface{ Converts(schema.GroupKind) bool }

type route struct {
	owner   Owner
	backend Backend
	calls   sync.WaitGroup
}

// Router listens on the webhook address while it has a backend, and takes
// turns among the replicas that serve a path, as a Service would.
type Router struct {
	Address

	proven sync.Map // for each hook's identity, whether it has been proved
	probes sync.Map // for each probe's token, the set of the paths that it has reached

	mu     sync.Mutex
	routes []*route
	turns  map[string]int
	server *loopback.Server
}

// NewRouter returns a router that is not listening.
func NewRouter(a Address) *Router { return &Router{Address: a, turns: map[string]int{}} }

// Add routes calls to backend. The claimed paths must not be another owner's,
// but for that of conversion, whose calls go to whoever knows the kind.
// Remove waits for the calls in flight, until its context ends.
func (r *Router) Add(ctx context.Context, owner Owner, backend Backend, claims []string) (remove func(context.Context), err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, claim := range claims {
		for _, other := range r.routes {
			if other.owner != owner && claim != ConversionPath && other.backend.Serves(claim) {
				return nil, fmt.Errorf("webhook path %s is already served by %s; two operators cannot claim one path", claim, other.owner.Name())
			}
		}
	}
	if r.server == nil {
		if err := r.listen(ctx); err != nil {
			return nil, err
		}
	}
	added := &route{owner: owner, backend: backend}
	r.routes = append(r.routes, added)
	return func(ctx context.Context) { r.remove(ctx, added) }, nil
}

func (r *Router) listen(ctx context.Context) error {
	cert, err := tls.LoadX509KeyPair(filepath.Join(r.CertDir, "tls.crt"), filepath.Join(r.CertDir, "tls.key"))
	if err != nil {
		return err
	}
	// The listen is repeated, since a child that is being forked keeps our last listener open for a moment.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	var listener net.Listener
	_ = poll.Until(ctx, func(context.Context) error {
		listener, err = net.Listen("tcp", r.Listen)
		return err
	})
	if err != nil {
		return fmt.Errorf("cannot serve webhooks; is a manager that the suite started itself using the address? %w", err)
	}
	r.server = loopback.Serve(listener, []tls.Certificate{cert}, http.HandlerFunc(r.serve))
	return nil
}

func (r *Router) remove(ctx context.Context, gone *route) {
	r.mu.Lock()
	r.routes = slices.DeleteFunc(r.routes, func(other *route) bool { return other == gone })
	r.mu.Unlock()
	drained := make(chan struct{})
	go func() {
		gone.calls.Wait()
		close(drained)
	}()
	_ = poll.Receive(ctx, drained) // closing the server cuts the calls that are left

	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.routes) == 0 && r.server != nil {
		r.server.HangUp()
		r.server = nil
	}
}

// ServedBy returns the operator that serves a path, or nil.
func (r *Router) ServedBy(path string) Owner {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, route := range r.routes {
		if route.backend.Serves(path) {
			return route.owner
		}
	}
	return nil
}

// Converting reports whether anyone serves conversion: an operator of ours, or
// a manager that the suite has started on the address itself.
func (r *Router) Converting(ctx context.Context) bool {
	r.mu.Lock()
	ours := r.server != nil
	r.mu.Unlock()
	if ours {
		return r.ServedBy(ConversionPath) != nil
	}
	conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", r.Listen)
	return err == nil && conn.Close() == nil
}

func (r *Router) pick(path string, body []byte) *route {
	r.mu.Lock()
	defer r.mu.Unlock()
	able := slices.DeleteFunc(slices.Clone(r.routes), func(route *route) bool { return !route.backend.Serves(path) })
	if len(able) == 0 {
		return nil
	}
	if path == ConversionPath && slices.ContainsFunc(able, func(other *route) bool { return other.owner != able[0].owner }) {
		able = convertersOf(body, able)
	}
	r.turns[path]++
	chosen := able[r.turns[path]%len(able)]
	chosen.calls.Add(1)
	return chosen
}

// convertersOf returns the routes that know the kind in a conversion review,
// or else those that cannot tell, or else all.
func convertersOf(body []byte, routes []*route) []*route {
	var review struct {
		Request struct{ Objects []metav1.TypeMeta }
	}
	if json.Unmarshal(body, &review) != nil || len(review.Request.Objects) == 0 {
		return routes
	}
	var knowing, silent []*route
	for _, r := range routes {
		if converter, tells := r.backend.(Converter); !tells {
			silent = append(silent, r)
		} else if converter.Converts(review.Request.Objects[0].GroupVersionKind().GroupKind()) {
			knowing = append(knowing, r)
		}
	}
	for _, chosen := range [][]*route{knowing, silent} {
		if len(chosen) > 0 {
			return chosen
		}
	}
	return routes
}

func (r *Router) serve(w http.ResponseWriter, req *http.Request) {
	req.URL.Path = CleanPath(req.URL.Path)
	body, err := io.ReadAll(req.Body)
	if err != nil || r.answerProbe(w, req.URL.Path, body) {
		return
	}
	req.Body = io.NopCloser(bytes.NewReader(body))
	chosen := r.pick(req.URL.Path, body)
	if chosen == nil {
		// The API server quotes the text of a 500, and not that of a 404.
		http.Error(w, Unserved(req.URL.Path), http.StatusInternalServerError)
		return
	}
	defer chosen.calls.Done()
	chosen.backend.ServeHTTP(w, req)
}

// answerProbe admits our probes, so that no handler of the user's sees them.
func (r *Router) answerProbe(w http.ResponseWriter, path string, body []byte) bool {
	var review admissionv1.AdmissionReview
	if !bytes.Contains(body, []byte(inforce.Prefix)) || json.Unmarshal(body, &review) != nil ||
		review.Request == nil || !strings.HasPrefix(review.Request.Name, inforce.Prefix) {
		return false
	}
	for token, reached := range r.probes.Range {
		if bytes.Contains(body, []byte(token.(string))) {
			reached.(*sync.Map).Store(path, nil)
		}
	}
	review.Request, review.Response = nil, &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review) // the proof fails if this is lost
	return true
}

// CleanPath returns a path as the API server requests it. envtest's URLs have two slashes.
func CleanPath(p string) string {
	clean := path.Clean("/" + p)
	if strings.HasSuffix(p, "/") && clean != "/" {
		clean += "/"
	}
	return clean
}

// Unserved explains a call that has nowhere to go.
func Unserved(path string) string {
	text := "no running operator serves " + path
	if path == ConversionPath {
		text += ", which converts between the CRD's versions because its types are convertible in the scheme: " +
			"register a webhook for the hub type in Setup, or leave the other versions out of Env.Scheme"
	}
	return text
}
