package tap

import (
	"cmp"
	"context"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/request"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// Caller is who has made a call to a stand-in.
type Caller struct {
	Tap *Tap
	// Reconcile is the record of the reconcile that has made it, or 0.
	Reconcile history.Seq
}

// callers has the Caller of each connection to a stand-in that is about to carry a call, by its local address.
var callers sync.Map

// TraceCalls returns a context whose HTTP requests are known to a stand-in as the caller's.
// unseen gets the address of each service that they go to and that is neither a stand-in nor an API server of ours.
func TraceCalls(ctx context.Context, caller Caller, unseen func(address string)) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(address string) {
			if RouteTo(address).Server.Cluster == "" {
				unseen(address)
			}
		},
		GotConn: func(got httptrace.GotConnInfo) {
			if RouteTo(got.Conn.RemoteAddr().String()).Server.Cluster == history.StandIn {
				callers.Store(got.Conn.LocalAddr().String(), caller)
			}
		},
	})
}

// CallerOf returns who has made a request that a stand-in has received, if its context was traced.
func CallerOf(req *http.Request) (caller Caller, known bool) {
	found, _ := callers.LoadAndDelete(req.RemoteAddr)
	caller, known = found.(Caller)
	return caller, known
}

// callLink is the link of every call to a stand-in. It belongs to no life of an actor, and is never cut.
var callLink = &Link{}

// CarryCall takes a call through the caller's faults and then the stand-in's own, whose tap t is, and records it in both.
// Its body and its query are left out, since they may hold credentials.
func (t *Tap) CarryCall(req *http.Request, from Caller, serve func(*http.Request) *http.Response) (*http.Response, error) {
	outer := from.Tap.parseCall(req, from.Reconcile)
	return from.Tap.carry(outer, func() (*http.Response, error) {
		inner := t.parseCall(outer.HTTP, 0)
		return t.carry(inner, func() (*http.Response, error) {
			resp := serve(inner.HTTP)
			for _, x := range []*Exchange{outer, inner} {
				if x.sent = true; x.Stores && resp.StatusCode/100 == 2 {
					x.stored = &metav1.PartialObjectMetadata{}
				}
			}
			return resp, nil
		})
	})
}

func (t *Tap) parseCall(req *http.Request, reconcile history.Seq) *Exchange {
	info := request.Info{Verb: cmp.Or(request.MethodVerbs[req.Method], strings.ToLower(req.Method))}
	ctx, cancel := context.WithCancel(req.Context())
	return &Exchange{
		tap: t, link: callLink, caller: req.Context(), cancel: cancel, changed: poll.NewSignal(), HTTP: req.WithContext(ctx), Stores: info.IsWrite(),
		Request: history.Request{
			Verb: info.Verb, Object: history.Object{Resource: history.StandIn, Name: req.URL.Path}, Path: req.URL.Path,
			Sent: time.Now(), Began: history.Now(), Reconcile: reconcile,
		},
	}
}
