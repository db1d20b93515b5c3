// Package story puts a history into words: what the test did, what followed,
// and why nothing more happens. No text of it has a Secret's values.
package story

import (
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
)

// Story is a list of records, arranged for telling. It is not safe for concurrent use.
type Story struct {
	*history.Index
	secrets.Hider

	runs     map[history.Seq]*run
	versions map[place][]*history.Record // each object's changes
	events   map[version][]*history.Record
	kinds    map[string]string // by resource
	// hearers has the actors whose informers' events are in the history.
	hearers map[*history.Actor]bool
	// stores has the clusters whose changes are recorded.
	stores map[string]bool
	// namesClusters is set if what is told has happened in more than one.
	namesClusters bool
	decoded       map[*history.Record]Object
	fields        map[*history.Record][]objdiff.Field
}

// place is an object in a cluster.
type place struct {
	cluster string
	history.Object
}

// placeOf returns what a request or a change is about.
func placeOf(r *history.Record) place {
	if r.Change != nil {
		return place{r.Cluster, r.Change.Object}
	}
	return place{r.Cluster, r.Request.Object}
}

type version struct {
	history.Object
	revision history.Revision
}

// run is a reconcile with all that belongs to it.
type run struct {
	*history.Record
	requests []*history.Record
	result   *history.Record // nil while it runs
	previous *run            // of the same task, or nil
}

// worker is a controller of one operator.
type worker struct {
	actor      *history.Actor
	controller string
}

// task is what a run and its retries have in common.
type task struct {
	worker
	key string
}

func (r *run) worker() worker { return worker{r.Actor, r.Reconcile.Controller} }
func (r *run) task() task     { return task{r.worker(), r.Reconcile.Key} }

// New takes records in their order. It hides the values of the Secrets in them, and those that the clusters' hiders know.
func New(records []*history.Record, hiders ...secrets.Hider) *Story {
	return arrange(records, secrets.NewHider(secrets.In(records)).With(hiders...).Numbered(), map[*history.Record]Object{})
}

func arrange(records []*history.Record, hider secrets.Hider, decoded map[*history.Record]Object) *Story {
	s := &Story{
		Index: history.NewIndex(records), Hider: hider, decoded: decoded, fields: map[*history.Record][]objdiff.Field{},
		runs: map[history.Seq]*run{}, versions: map[place][]*history.Record{}, events: map[version][]*history.Record{},
		kinds: map[string]string{}, stores: map[string]bool{}, hearers: map[*history.Actor]bool{}, namesClusters: spansClusters(records),
	}
	latest := map[task]*run{}
	for _, r := range records {
		switch {
		case r.Reconcile != nil:
			begun := &run{Record: r}
			begun.previous = latest[begun.task()]
			s.runs[r.Seq], latest[begun.task()] = begun, begun
		case r.Result != nil && s.runs[r.Result.Reconcile] != nil:
			s.runs[r.Result.Reconcile].result = r
		case r.Event != nil:
			v := version{r.Event.Object, r.Event.Revision}
			s.events[v], s.hearers[r.Actor] = append(s.events[v], r), true
		case r.Change != nil:
			s.versions[placeOf(r)], s.stores[r.Cluster] = append(s.versions[placeOf(r)], r), true
			if s.kinds[r.Change.Resource] == "" {
				s.kinds[r.Change.Resource] = s.lastSeen(r).text("kind")
			}
		case r.Request != nil:
			if in := s.runOf(r); in != nil {
				in.requests = append(in.requests, r)
			}
			if w := r.Request; w.Kind != "" && w.Kind != "Status" && w.Kind != "PartialObjectMetadata" && w.Subresource == "" && s.kinds[w.Resource] == "" {
				s.kinds[w.Resource] = w.Kind
			}
		}
	}
	return s
}

// spansClusters reports whether the requests and changes are of more than one cluster.
func spansClusters(records []*history.Record) bool {
	clusters := map[string]bool{}
	for _, r := range records {
		if r.Request != nil && !r.Request.IsCall() || r.Change != nil {
			clusters[r.Cluster] = true
		}
	}
	return len(clusters) > 1
}

// runOf returns the reconcile during which a request was sent with its context, or nil.
func (s *Story) runOf(request *history.Record) *run {
	if request == nil {
		return nil
	}
	in := s.runs[request.Request.Reconcile]
	if in != nil && in.result != nil && in.result.Seq <= request.Request.Began {
		return nil
	}
	return in
}

// subjectOf returns the object that a reconcile is for: the first that it has read or heard of under its key.
func (s *Story) subjectOf(r *run) (subject place, known bool) {
	for _, request := range r.requests {
		if keyOf(request.Request.Object) == strings.TrimPrefix(r.Reconcile.Key, "/") {
			return placeOf(request), true
		}
	}
	for _, seq := range r.Reconcile.Triggers {
		if t := s.At(seq); t != nil && t.Event != nil && keyOf(t.Event.Object) == strings.TrimPrefix(r.Reconcile.Key, "/") {
			return place{t.Cluster, t.Event.Object}, true
		}
	}
	return place{}, false
}

func keyOf(o history.Object) string { return strings.TrimPrefix(o.Namespace+"/"+o.Name, "/") }

// ShowsEvents reports whether the history has what an operator's handlers were told. It never has for one in another process.
func (s *Story) ShowsEvents(operator *history.Actor) bool { return s.hearers[operator] }

// eventsOf returns what the handlers have been told of a change.
func (s *Story) eventsOf(change *history.Record) []*history.Record {
	return s.events[version{change.Change.Object, change.Change.Revision}]
}

func has(r *history.Record, role history.Role) bool {
	return r != nil && r.Actor != nil && r.Actor.Role == role
}

func isMark(r *history.Record, kind history.MarkKind) bool {
	return r.Mark != nil && r.Mark.Kind == kind
}

// isWrite reports whether a record is a write, other than a routine one such as an event's or a lease's.
func isWrite(r *history.Record) bool {
	return r.Request != nil && r.Request.IsWrite() && !facts.IsRoutine(r.Request.Object)
}

func isRead(r *history.Record) bool {
	return r.Request != nil && r.Request.Resource != "" && (r.Request.Verb == "get" || r.Request.Verb == "list")
}

// IsDerived reports whether Kubernetes keeps an object beside every Service or StatefulSet, so that it would only take up room.
func IsDerived(o history.Object) bool {
	return o.Resource == "endpoints" || o.Resource == "endpointslices.discovery.k8s.io" || o.Resource == facts.Revisions
}
