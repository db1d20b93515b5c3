package explore

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/request"
	"github.com/steadyenv/steadyenv/internal/control/store"
)

var errCrashed = errors.New("the operator has crashed")

// operatorTransport records and disturbs the requests of one life of the operator.
func (t *trial) operatorTransport(l *life, next http.RoundTripper) http.RoundTripper {
	return kube.Around(next, func(req *http.Request) (*http.Response, error) {
		info := request.Parse(req.Method, req.URL)
		switch {
		case l.over.Load():
			return nil, errCrashed
		case info.Verb == "watch" || info.Verb == "list":
			return t.read(l, next, req, info)
		case isElection(req, info, t.scenario.isBinary()):
			l.leases.Store(store.KeyOf(info.Resource.GroupResource(), info.Namespace, info.Name), nil)
		case stores(req, info) && info.Resource.Resource != "events":
			return t.write(l, next, req.Clone(req.Context()), info)
		}
		return next.RoundTrip(req)
	})
}

// isElection takes any lease of a binary for one, since only client-go marks them.
func isElection(req *http.Request, info request.Info, binary bool) bool {
	return info.Resource.GroupResource() == coordinationv1.Resource("leases") && (binary || strings.HasSuffix(req.UserAgent(), "/leader-election"))
}

// stepTransport notes what steps write, and keeps them waiting while the operator's webhooks are down.
func (t *trial) stepTransport(next http.RoundTripper, req *http.Request) (*http.Response, error) {
	if err := t.keeper.awaitUp(req.Context()); err != nil {
		return nil, err
	}
	defer t.keeper.restarting.RUnlock()
	if info := request.Parse(req.Method, req.URL); stores(req, info) && info.Resource.Resource != "events" {
		t.update(func() {
			step := t.steps[len(t.steps)-1]
			step.writes++
			step.wrote.Insert(info.Resource.GroupResource().String())
			t.noteWritten(info.Resource)
		})
	}
	return next.RoundTrip(req)
}

func (t *trial) noteWritten(resource schema.GroupVersionResource) {
	if _, known := t.written[resource.GroupResource()]; !known {
		t.written[resource.GroupResource()] = resource
	}
}

func (t *trial) write(l *life, next http.RoundTripper, req *http.Request, info request.Info) (*http.Response, error) {
	w, stored, err := t.describe(req, info)
	if err != nil {
		return nil, err
	}
	var resp *http.Response
	switch kind := t.claim(w, refusal, conflict, lostWithEvents, lagOwnWrites); {
	case kind == refusal:
		resp = respond(req, apierrors.NewInternalError(errors.New("etcdserver: leader changed")))
	case kind == conflict && stored != nil:
		// Another's write gives a real conflict, and the event that goes with one.
		_, err = t.etcd.Replace(req.Context(), *stored)
	case kind == lostWithEvents || kind == lagOwnWrites:
		err = t.holds.add(w.resource())
	}
	if resp == nil && err == nil {
		resp, err = next.RoundTrip(req)
	}
	if err != nil {
		return nil, err
	}
	t.finish(w, stored, resp)
	switch {
	case !w.disturbed:
	case t.plan.kind == crash:
		t.keeper.crash(l)
		return nil, errors.Join(errCrashed, resp.Body.Close())
	case t.plan.kind == lostReply || t.plan.kind == lostWithEvents:
		return respond(req, apierrors.NewTimeoutError("the request did not complete in time", 0)), resp.Body.Close()
	}
	return resp, nil
}

// describe also returns the object as it is stored, if it is.
func (t *trial) describe(req *http.Request, info request.Info) (w *write, stored *store.Record, err error) {
	body := peek(&req.Body)
	object := codec.MetaOrEmpty(body)
	w = &write{Info: info}
	w.versioned = info.Verb != "create" && (object.ResourceVersion != "" || info.Verb != "update" && bytes.Contains(body, []byte(`resourceVersion"`)))
	if t.plan.kind == olderState {
		if w.before, err = t.etcd.Head(req.Context()); err != nil {
			return nil, nil, err
		}
	}
	if w.isDeletion() {
		object.Kind = "" // the body has the options
	}
	name := cmp.Or(info.Name, object.Name)
	if info.Name != "" {
		if stored, err = t.etcd.Get(req.Context(), store.KeyOf(info.Resource.GroupResource(), info.Namespace, name)); stored != nil {
			object = codec.MetaOrEmpty(stored.Value)
		}
	} else if name == "" && object.GenerateName != "" {
		name = generatedName(object.GenerateName)
	}
	t.names.learn(object)
	w.kind, w.object = cmp.Or(object.Kind, w.resource()), path.Join(t.names.plain(info.Namespace), t.names.plain(name))
	if info.Verb == "deletecollection" {
		w.kind = w.resource() + " in"
	}
	return w, stored, err
}

// claim triggers the plan, if it is of one of these kinds and w is its write. It returns the kind if so.
func (t *trial) claim(w *write, kinds ...disturbance) disturbance {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.claimLocked(w, kinds...)
}

func (t *trial) claimLocked(w *write, kinds ...disturbance) disturbance {
	p := t.plan
	w.step = len(t.steps) - 1
	w.target = t.nextTarget(w)
	hit := p.target == w.target || p.kind == lagOwnWrites && p.from == w.step && p.resource == w.resource()
	if t.triggered || !hit || !slices.Contains(kinds, p.kind) {
		return undisturbed
	}
	t.triggered, w.disturbed = true, true
	return p.kind
}

// finish records an answered write, and triggers the plans that wait for one that changes something.
func (t *trial) finish(w *write, stored *store.Record, resp *http.Response) {
	w.code = resp.StatusCode
	if w.changed = w.code/100 == 2; w.changed {
		answer := codec.MetaOrEmpty(peek(&resp.Body))
		t.names.learn(answer)
		w.changed = stored == nil || answer.ResourceVersion != stored.Revision.String() ||
			w.Verb == "delete" && answer.DeletionTimestamp == nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if w.changed {
		t.noteWritten(w.Resource)
		t.claimLocked(w, crash, lostReply)
	}
	t.writes = append(t.writes, w)
}

func respond(req *http.Request, failure *apierrors.StatusError) *http.Response {
	status := failure.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	text, _ := json.Marshal(status) // a Status always can be
	return &http.Response{Request: req, StatusCode: int(status.Code), Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(bytes.NewReader(text))}
}

// read counts watches. In a life that begins with an older state, it answers the
// lists that accept any version from that state, as a server that lags would.
func (t *trial) read(l *life, next http.RoundTripper, req *http.Request, info request.Info) (*http.Response, error) {
	if query, older := req.URL.Query(), l.olderState.Load(); older != 0 {
		if query.Has("sendInitialEvents") {
			return respond(req, apierrors.NewBadRequest("this server has no streaming lists")), nil
		}
		if info.Verb == "list" && query.Get("resourceVersion") == "0" {
			query.Set("resourceVersion", history.Revision(older).String())
			query.Set("resourceVersionMatch", string(metav1.ResourceVersionMatchExact))
			query.Del("limit")
			req = req.Clone(req.Context())
			req.URL.RawQuery = query.Encode()
			req.Header.Set("User-Agent", "steadyenv") // or the proxy would hold it, as an informer's
		}
	}
	resp, err := next.RoundTrip(req)
	if err == nil && info.Verb == "watch" && resp.StatusCode == http.StatusOK {
		resp.Body = closingBody{Reader: resp.Body, Original: resp.Body, Closed: t.watches.opened(info.Resource.GroupResource().String())}
	}
	return resp, err
}
