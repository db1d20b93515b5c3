package traffic

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/go-logr/logr"

	"github.com/steadyenv/steadyenv/internal/api/request"
)

// keptWrites is how many writes a monitor remembers.
const keptWrites = 10000

// Write is a request that changed an object, or tried to.
type Write struct {
	Request
	Number    int // from 1, in the order of their answers
	Time      time.Time
	Code      int    // the response's status, or 0 if there was none
	Reconcile string // which one made it, if that is known
}

// Succeeded reports whether the server accepted the write.
func (w Write) Succeeded() bool { return w.Code/100 == 2 }

func (w Write) String() string {
	text := fmt.Sprintf("#%d %s %s", w.Number, w.Time.Format("15:04:05.000"), w.Request)
	switch {
	case w.Code == 0:
		text += ": no answer"
	case !w.Succeeded():
		text += ": " + http.StatusText(w.Code)
	}
	if w.Reconcile != "" {
		text += ", in " + w.Reconcile
	}
	return text
}

type reconcileKey struct{}

// WithReconcile says which reconcile makes the requests of a context.
func WithReconcile(ctx context.Context, reconcile fmt.Stringer) context.Context {
	return context.WithValue(ctx, reconcileKey{}, reconcile)
}

// ReconcileSink is a log sink that belongs to one reconcile. It stands in for
// [WithReconcile] where a reconcile's logger can be replaced and its context cannot.
type ReconcileSink interface{ Reconcile() fmt.Stringer }

// ReconcileOf describes the reconcile that ctx belongs to, or returns "".
func ReconcileOf(ctx context.Context) string {
	if reconcile, ok := ctx.Value(reconcileKey{}).(fmt.Stringer); ok {
		return reconcile.String()
	}
	if sink, ok := logr.FromContextOrDiscard(ctx).GetSink().(ReconcileSink); ok {
		return sink.Reconcile().String()
	}
	return ""
}

func (m *Monitor) write(next http.RoundTripper, req *http.Request, r *Request) (*http.Response, error) {
	m.activity.Add()
	defer m.activity.Add()
	w := Write{Request: *r, Reconcile: ReconcileOf(req.Context())}
	if w.Name == "" && w.Verb == "create" {
		req = req.WithContext(req.Context()) // a copy, whose body may be replaced
		w.Name = request.PeekMeta(&req.Body).Name
	}
	resp, err := next.RoundTrip(req)
	if err == nil {
		if w.Code = resp.StatusCode; w.Name == "" && w.Code == http.StatusCreated {
			w.Name = request.PeekMeta(&resp.Body).Name // the server has generated it
		}
	}
	m.update(func() {
		m.written++
		w.Number, w.Time = m.written, time.Now()
		m.writes = append(m.writes[max(0, len(m.writes)+1-keptWrites):], w)
	})
	return resp, err
}

// Written returns the number of the last write.
func (m *Monitor) Written() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.written
}

// WritesAfter returns the remembered writes with a greater number.
func (m *Monitor) WritesAfter(number int) []Write {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.writes[max(0, len(m.writes)-max(0, m.written-number)):])
}
