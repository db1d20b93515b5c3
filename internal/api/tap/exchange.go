package tap

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/utils/ptr"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/frames"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/request"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// Exchange is a request in progress. Its exported fields do not change.
type Exchange struct {
	// Request has what was asked. Its fields for the outcome are empty.
	history.Request
	HTTP  *http.Request
	GVR   schema.GroupVersionResource
	Route Route
	// Stores is set if it may change what the server stores. Dry runs, reviews,
	// tokens and streams such as exec are sent as writes, and do not.
	Stores bool
	// Informer is set for the list or watch of a client-go informer.
	Informer bool
	// Upgrade is set for a stream such as exec or port-forward.
	Upgrade bool

	tap  *Tap
	link *Link
	// caller is the request's first context. A write can outlive it.
	caller   context.Context
	cancel   context.CancelFunc
	changed  poll.Signal
	followed bool // it is a watch whose events pass through a stream

	editEvent func(frames.Event)

	sent   bool                          // it has been passed on to the server
	stored *metav1.PartialObjectMetadata // what the server has answered to a write that it has accepted, or nil

	// Guarded by the tap's lock.
	fault         string
	recorded      history.Seq
	entered       *history.Request // its copy in the ledger, or nil
	lapsed        bool             // the end of its watch has been noted
	stream        *Stream
	interruptions []interruption
}

// parse reads a request, whose context is ctx from here on.
func (t *Tap) parse(ctx context.Context, req *http.Request) *Exchange {
	info := request.Parse(req.Method, req.URL)
	x := &Exchange{
		tap: t, caller: req.Context(), changed: poll.NewSignal(), GVR: info.Resource, Route: RouteTo(req.URL.Host), Upgrade: req.Header.Get("Upgrade") != "",
		Request: history.Request{
			Verb: info.Verb, Object: history.Object{Resource: info.Resource.GroupResource().String(), Namespace: info.Namespace, Name: info.Name},
			Version: info.Resource.Version, Subresource: info.Subresource, Path: req.URL.Path,
			Sent: time.Now(), Began: history.Now(), Reconcile: history.ReconcileOf(req.Context()),
		},
	}
	ctx, x.cancel = context.WithCancel(context.WithValue(ctx, tappedKey{}, true))
	x.HTTP = req.WithContext(ctx)
	x.followed = x.Verb == "watch" && !x.Upgrade && t.cfg.Actor.Role != history.Test
	x.Stores = info.IsWrite() && x.Resource != "" && !x.Upgrade && !req.URL.Query().Has("dryRun") &&
		x.GVR.Group != "authorization.k8s.io" && x.GVR.Group != "authentication.k8s.io" && x.Subresource != "token" && x.Subresource != "proxy"
	// We read the answers to writes, and may edit any answer to a binary with the agent, whose requests are annotated.
	if x.followed || (x.Stores || t.cfg.Annotate != nil) && req.Header.Get("Accept-Encoding") != "" {
		x.HTTP.Header = req.Header.Clone()
		frames.AskReadable(x.HTTP.Header)
	}
	if info.IsWrite() && x.Resource != "" && !x.Upgrade {
		x.parseBody()
	}
	return x
}

func (x *Exchange) parseBody() {
	x.Body = peek(&x.HTTP.Body)
	switch {
	case strings.HasPrefix(x.Verb, "delete"):
		var opts metav1.DeleteOptions
		_ = codec.Into(x.Body, &opts) // it need not have any
		x.Stores = x.Stores && len(opts.DryRun) == 0
		x.Expected = history.ParseRevision(ptr.Deref(ptr.Deref(opts.Preconditions, metav1.Preconditions{}).ResourceVersion, ""))
	case x.HTTP.Header.Get("Content-Type") == string(types.JSONPatchType):
		var operations []struct{ Path, Value any }
		_ = json.Unmarshal(x.Body, &operations) // the server says what is wrong with it
		for _, o := range operations {
			if version, ok := o.Value.(string); ok && o.Path == "/metadata/resourceVersion" {
				x.Expected = history.ParseRevision(version)
			}
		}
	default:
		object := codec.MetaOrEmpty(x.Body)
		x.Kind, x.Name = object.Kind, cmp.Or(x.Name, object.Name)
		if x.Verb != "create" {
			x.Expected = history.ParseRevision(object.ResourceVersion)
		} else if x.Name == "" {
			x.GenerateName = object.GenerateName
		}
	}
}

// send passes the request on to the server.
func (x *Exchange) send(next http.RoundTripper) (*http.Response, error) {
	x.sent = true
	resp, err := next.RoundTrip(x.HTTP)
	if err == nil && x.Stores && resp.StatusCode/100 == 2 {
		x.stored = &metav1.PartialObjectMetadata{}
		if x.Verb != "deletecollection" {
			x.stored = codec.MetaOrEmpty(peek(&resp.Body))
		}
	}
	return resp, err
}

// EditEvents has edit called with each event of a watch that has yet to be sent. It may change the event's Frame in place.
func (x *Exchange) EditEvents(edit func(frames.Event)) { x.editEvent = edit }

// OwesNothing reports whether a caller that has read so many bytes of the answer can expect no more for now. That is so if it has every
// event of a watch so far, or if a fault keeps back the whole answer.
func (x *Exchange) OwesNothing(read int) bool {
	held := x.Obstacle() != nil
	x.tap.mu.Lock()
	defer x.tap.mu.Unlock()
	return x.stream != nil && x.stream.delivered == read || x.recorded == 0 && held
}

// WasSent reports whether the request has been passed on to the server.
func (x *Exchange) WasSent() bool { return x.sent }

// Cancel breaks off the request.
func (x *Exchange) Cancel() { x.cancel() }

// outcome returns the request's record, given what its caller gets.
func (x *Exchange) outcome(resp *http.Response, err error) *history.Request {
	r := x.Request
	if object := x.stored; object != nil {
		r.Stored, r.Removed = true, x.removed()
		if object.Kind != "Status" {
			r.Kind, r.Name, r.Revision = cmp.Or(object.Kind, r.Kind), cmp.Or(r.Name, object.Name), history.ParseRevision(object.ResourceVersion)
		}
	}
	if err != nil {
		r.Message = err.Error()
		return &r
	}
	r.Code = resp.StatusCode
	if r.Code >= http.StatusBadRequest {
		var status metav1.Status
		_ = codec.Into(peek(&resp.Body), &status) // not every refusal has one
		r.Reason, r.Message = string(status.Reason), status.Message
	}
	warnings, _ := utilnet.ParseWarningHeaders(resp.Header["Warning"]) // client-go passes over malformed ones too
	for _, warning := range warnings {
		r.Warnings = append(r.Warnings, warning.Text)
	}
	return &r
}

// removed reports whether an accepted write has taken its object out of storage.
func (x *Exchange) removed() bool {
	object := x.stored
	switch {
	case x.Verb == "delete" && object.DeletionTimestamp == nil:
		return true
	case x.Resource == "namespaces" && x.Subresource != "finalize": // their finalizers are in the spec
		return false
	}
	return object.DeletionTimestamp != nil && len(object.Finalizers) == 0 && ptr.Deref(object.DeletionGracePeriodSeconds, 0) == 0
}

// Change calls next, and reports whether the server has stored something new because of it.
// On a server whose storage is out of our reach, every accepted write counts.
func (x *Exchange) Change(next Send) (resp *http.Response, changed bool, err error) {
	before := x.Expected
	if storage := x.Route.Server.Storage; storage != nil && before == 0 {
		if before, err = storage.Head(x.HTTP.Context()); err != nil {
			return nil, false, err
		}
	}
	resp, err = next()
	if x.stored == nil {
		return resp, false, err
	}
	revision := history.ParseRevision(x.stored.ResourceVersion)
	return resp, revision == 0 || revision > before || x.removed(), err
}

// isElection recognises the requests of a leader's election, and notes its lease. It needs the lock.
func (t *Tap) isElection(x *Exchange) bool {
	if x.Verb == "update" && history.IsOldLock(x.Resource, x.Body) {
		t.oldLocks.Insert(x.Object)
	}
	if t.oldLocks.Has(x.Object) {
		return true
	}
	if x.GVR.GroupResource() != coordinationv1.Resource("leases") || x.Name == "" || !slices.Contains([]string{"get", "create", "update", "patch"}, x.Verb) {
		return false
	}
	lease, agent := types.NamespacedName{Namespace: x.Namespace, Name: x.Name}, x.HTTP.UserAgent()
	if strings.HasSuffix(agent, "/leader-election") || t.cfg.UnmarkedElections && x.renewsLease() {
		t.elections.Insert(lease)
	}
	// A program that waits for its turn reads the lease without end.
	return t.elections.Has(lease) || t.cfg.UnmarkedElections && x.Verb == "get"
}

// renewsLease reports whether a write renews a lease. A create by client-go does not count, since client-go marks its elections.
func (x *Exchange) renewsLease() bool {
	var lease coordinationv1.Lease
	return codec.Into(x.Body, &lease) == nil && lease.Spec.RenewTime != nil && (x.Verb != "create" || !strings.Contains(x.HTTP.UserAgent(), " kubernetes/"))
}

// The API server takes no larger body.
const bodyLimit = 3 << 20

// peek returns the content of a body, and leaves it to be read again. A read
// error comes again when the body is read.
func peek(from *io.ReadCloser) []byte {
	if *from == nil || *from == http.NoBody {
		return nil
	}
	head, _ := io.ReadAll(io.LimitReader(*from, bodyLimit))
	*from = body{io.MultiReader(bytes.NewReader(head), *from), *from, func() {}}
	return head
}

// body stands in for the body of a request or response.
type body struct {
	io.Reader
	original io.Closer
	closed   func()
}

func (b body) Close() error {
	defer b.closed()
	return b.original.Close()
}

// Respond returns a response that did not come from the server.
func (x *Exchange) Respond(code int, contentType string, body []byte) *http.Response {
	return &http.Response{
		Request: x.HTTP, StatusCode: code, Header: http.Header{"Content-Type": {contentType}},
		Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)),
	}
}

// Refuse returns a response with a Status that did not come from the server.
func (x *Exchange) Refuse(status metav1.Status) *http.Response {
	return x.Respond(int(status.Code), runtime.ContentTypeJSON, encode(status))
}

func encode(status metav1.Status) []byte {
	status.APIVersion, status.Kind = "v1", "Status"
	text, _ := json.Marshal(status) // a Status always can be
	return text
}
