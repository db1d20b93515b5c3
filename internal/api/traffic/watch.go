package traffic

import (
	"context"
	"maps"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadyenv/steadyenv/internal/api/frames"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/request"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// Scope is the objects that a watch is about.
type Scope struct {
	Host                         string
	Resource                     schema.GroupVersionResource
	Namespace                    string
	LabelSelector, FieldSelector string
}

// Watch is an open watch. It passes events on one at a time, and decodes one only when asked how far it has come.
type Watch struct {
	Scope
	Opened   time.Time
	activity *poll.Counter
	framing  frames.Framing
	next     func() ([]byte, error)
	unread   []byte // only Read uses it

	mu       sync.Mutex
	progress Progress
	last     []byte // the last event, if progress does not reflect it yet
}

// Progress is how far a watch's reader has come.
type Progress struct {
	// Listing is set until the initial events of a streaming list have ended.
	Listing bool
	// Version is the resource version up to which the reader has had every event, unless Objects is set.
	Version string
	// Objects has the version of each object, by namespace and name, for a watch
	// that began at no version. It is nil once [Watch.Verified] has given it one.
	Objects map[types.NamespacedName]string
}

func (m *Monitor) watch(next http.RoundTripper, req *http.Request, r *Request) (*http.Response, error) {
	query := req.URL.Query()
	w := &Watch{Opened: time.Now(), activity: &m.activity, Scope: Scope{r.Host, r.Resource, r.Namespace, query.Get("labelSelector"), query.Get("fieldSelector")}}
	if r.Name != "" && w.FieldSelector == "" {
		w.FieldSelector = fields.OneTermEqualSelector("metadata.name", r.Name).String()
	}
	switch version := query.Get("resourceVersion"); {
	case query.Get("sendInitialEvents") == "true":
		w.progress.Listing = true
	case version == "" || version == "0":
		w.progress.Objects = map[types.NamespacedName]string{}
	default:
		w.progress.Version = version
	}
	req = req.Clone(req.Context())
	frames.AskReadable(req.Header)
	resp, err := next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	switch resp.StatusCode {
	case http.StatusForbidden, http.StatusNotFound:
		m.refused[w.Scope] = struct{}{}
	case http.StatusOK:
		delete(m.refused, w.Scope)
		m.watches[w] = struct{}{}
		w.framing = frames.Of(req, resp)
		w.next = w.framing.Splitter(resp.Body)
		closed := func() { m.update(func() { delete(m.watches, w) }) }
		forget := context.AfterFunc(req.Context(), closed)
		resp.Body = request.Body{Reader: w, Original: resp.Body, Closed: func() {
			forget()
			closed()
			m.activity.Add()
		}}
		m.activity.Add()
	}
	return resp, nil
}

func (w *Watch) Read(p []byte) (int, error) {
	for len(w.unread) == 0 {
		frame, err := w.next()
		if err != nil {
			return 0, err
		}
		w.unread = frame
		w.note(frame)
	}
	n := copy(p, w.unread)
	w.unread = w.unread[n:]
	return n, nil
}

func (w *Watch) note(frame []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	p, kind := &w.progress, frames.Type(frame)
	if kind != watch.Bookmark || p.Listing {
		w.activity.Add()
	}
	switch {
	case kind == watch.Error:
	case p.Listing && !frames.EndsInitialEvents(frame):
	case p.Objects == nil:
		p.Listing, w.last = false, frame
	case kind != watch.Bookmark:
		if object, err := w.framing.Object(frame); err == nil {
			w.advance(object.ResourceVersion)
			name := types.NamespacedName{Namespace: object.Namespace, Name: object.Name}
			if p.Objects[name] = object.ResourceVersion; kind == watch.Deleted {
				delete(p.Objects, name)
			}
		}
	}
}

// Progress returns how far the reader has come.
func (w *Watch) Progress() Progress {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.last != nil {
		if object, err := w.framing.Object(w.last); err == nil {
			w.advance(object.ResourceVersion)
		}
		w.last = nil
	}
	p := w.progress
	p.Objects = maps.Clone(p.Objects)
	return p
}

// Verified records that the server has no event for this watch up to a version.
func (w *Watch) Verified(version string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.progress.Objects = nil
	w.advance(version)
}

func (w *Watch) advance(version string) {
	if kube.Newer(version, w.progress.Version) {
		w.progress.Version = version
	}
}
