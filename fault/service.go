package fault

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/host/loopback"
	"github.com/steadyenv/steadyenv/internal/host/ports"
	"github.com/steadyenv/steadyenv/internal/report/blame"
)

// Service serves a test's fake of an outside service, such as a cloud's API, over HTTP on loopback.
// It is a [Target], and is safe for concurrent use.
//
// A [Match] selects its calls by their path, as the Name, and by the Verb of their method: get for GET,
// create for POST, update for PUT, patch and delete. They are also requests of the operator that makes
// them, with the Resource "stand-in", and so meet that operator's faults.
type Service struct {
	failureHolder
	tapHolder
	handler http.Handler
	caller  func() Target
	url     string
	server  *http.Server
	end     context.CancelFunc
}

// NewService starts serving h, whose answers are sent when it has returned. Tests use framework.StandIn instead.
// caller returns who is taken to have made a call that does not have the context of a reconcile.
func NewService(h http.Handler, caller func() Target) (*Service, error) {
	if h == nil || caller == nil {
		return nil, errors.New("a stand-in needs a handler and a caller")
	}
	listener, err := net.Listen("tcp4", ports.Address(0))
	if err != nil {
		return nil, fmt.Errorf("starting a stand-in: %w", err)
	}
	failures := blame.NewLog(context.Background(), nil)
	s := &Service{failureHolder: blame.NewHolder(failures), handler: h, caller: caller, url: "http://" + listener.Addr().String()}
	// The callers' own taps have the same requests in the cluster's history.
	s.tapHolder = tap.NewHolder(tap.New(tap.Config{
		Actor: history.Actor{Name: "the stand-in", Role: history.Proxy}, History: history.NewLog(""), Failures: failures, Crash: s.crashCaller,
	}))
	life, end := context.WithCancel(context.Background())
	tap.Announce(life, &tap.Server{Host: listener.Addr().String(), Cluster: history.StandIn})
	s.end, s.server = end, &http.Server{Handler: http.HandlerFunc(s.serve), ReadHeaderTimeout: time.Minute, ErrorLog: loopback.Silent}
	go func() { _ = s.server.Serve(listener) }() // it returns when closed
	return s, nil
}

// URL returns the service's address, such as "http://127.0.0.1:41234".
func (s *Service) URL() string { return s.url }

// Close cuts all connections and ends all faults. It also returns the panics of the handler, unless they have failed a test.
func (s *Service) Close() error {
	s.end()
	tap.Of(s).Close()
	return errors.Join(s.server.Close(), blame.Of(s).Close())
}

func (s *Service) serve(w http.ResponseWriter, req *http.Request) {
	from, traced := tap.CallerOf(req)
	if !traced {
		from.Tap = tap.Of(s.caller())
	}
	resp, err := tap.Of(s).CarryCall(req, from, s.answer)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	defer resp.Body.Close()
	maps.Copy(w.Header(), resp.Header)
	w.WriteHeader(resp.StatusCode)
	_, _ = io.Copy(w, resp.Body) // the caller may have gone
}

func (s *Service) answer(req *http.Request) *http.Response {
	recorder := httptest.NewRecorder()
	catch.Run("the handler of a stand-in", func() { s.handler.ServeHTTP(recorder, req) }, func(p *catch.Panic) {
		blame.Of(s).Add(p)
		recorder = httptest.NewRecorder()
		recorder.WriteHeader(http.StatusInternalServerError)
	})
	return recorder.Result()
}

func (s *Service) crashCaller() {
	if crash := tap.Of(s.caller()).Crasher(); crash != nil {
		crash()
	} else {
		blame.Of(s).Add(errors.New("a stand-in can crash its caller only on a cluster with one operator; inject the Crash into the operator"))
	}
}
