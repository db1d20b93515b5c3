// Package script makes up histories, for the tests of their readers.
package script

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/steadyenv/steadyenv/internal/api/history"
)

// The actors of every script.
var (
	Test     = &history.Actor{Name: "test", Role: history.Test}
	Operator = &history.Actor{Name: "shop", Role: history.Operator}
	System   = &history.Actor{Name: "kube-controller-manager", Role: history.System}
)

// Script is a history in the making. An object is named like "Widget ns/a", and its UID is that name.
type Script struct {
	*history.Log
	// Cluster is where the next writes go.
	Cluster string

	revision history.Revision
	stored   map[string]*history.Change
	last     *history.Change
	running  *history.Record
}

// New returns an empty script.
func New() *Script {
	return &Script{Log: history.NewLog("main"), Cluster: "main", stored: map[string]*history.Change{}}
}

// Records returns all records so far.
func (s *Script) Records() []*history.Record {
	records, _ := s.Since(0)
	return records
}

func objectOf(name string) (kind string, o history.Object) {
	kind, key, _ := strings.Cut(name, " ")
	o.Resource = strings.ToLower(kind) + "s"
	o.Namespace, o.Name, _ = strings.Cut(key, "/")
	if !strings.Contains(key, "/") {
		o.Namespace, o.Name = "", key
	}
	return kind, o
}

// Encode returns an object with the given fields, which are the inside of a YAML flow mapping.
func Encode(name, fields string) []byte {
	kind, o := objectOf(name)
	object := map[string]any{}
	if err := yaml.Unmarshal([]byte("{"+fields+"}"), &object); err != nil {
		panic(err)
	}
	metadata := map[string]any{"namespace": o.Namespace, "name": o.Name, "uid": name}
	given, _ := object["metadata"].(map[string]any)
	maps.Copy(metadata, given)
	object["apiVersion"], object["kind"], object["metadata"] = "v1", kind, metadata
	data, _ := json.Marshal(object) // it was decoded a moment ago
	return data
}

// OwnedBy returns the metadata of an object that another controls.
func OwnedBy(name string) string {
	kind, o := objectOf(name)
	return fmt.Sprintf("metadata: {ownerReferences: [{apiVersion: v1, kind: %s, name: %s, uid: %s, controller: true}]}", kind, o.Name, name)
}

// Request adds a request, to the running reconcile if it is the operator's. Each edit may alter it first.
func (s *Script) Request(actor *history.Actor, verb, name string, edits ...func(*history.Request)) *history.Record {
	kind, o := objectOf(name)
	r := &history.Request{Verb: verb, Object: o, Code: http.StatusOK, Began: history.Now()}
	if verb != "get" && verb != "list" && verb != "watch" {
		r.Number, r.Kind = 1, kind
		r.Source = map[*history.Actor]string{Test: "/src/shop_test.go:10", Operator: "/src/shop.go:20"}[actor]
	}
	if s.running != nil && actor == Operator {
		r.Reconcile = s.running.Seq
	}
	if stored := s.stored[name]; stored != nil {
		r.Revision = stored.Revision
	}
	for _, edit := range edits {
		edit(r)
	}
	return s.Add(history.Record{Cluster: s.Cluster, Actor: actor, Request: r})
}

// Write adds an accepted write, and its change unless the object already is as fields say.
func (s *Script) Write(actor *history.Actor, verb, name, fields string, edits ...func(*history.Request)) *history.Record {
	_, o := objectOf(name)
	began, body := history.Now(), Encode(name, fields)
	change := &history.Change{Object: o, Revision: s.revision + 1}
	if stored := s.stored[name]; stored != nil {
		change.Before = stored.After
	}
	if verb != "delete" {
		change.After = body
	}
	if string(change.Before) != string(change.After) {
		s.revision, s.stored[name], s.last = change.Revision, change, change
		s.Add(history.Record{Cluster: s.Cluster, Change: change})
	}
	return s.Request(actor, verb, name, append([]func(*history.Request){func(r *history.Request) {
		r.Began, r.Body, r.Stored, r.Removed = began, body, true, verb == "delete"
	}}, edits...)...)
}

// Refused is an edit that makes a request one that the server has refused.
func Refused(code int, reason, message string) func(*history.Request) {
	return func(r *history.Request) { r.Code, r.Reason, r.Message, r.Revision = code, reason, message, 0 }
}

// Event tells the controller "widget" of the last change.
func (s *Script) Event(outcome history.EventOutcome) history.Seq {
	event := &history.Event{Controller: "controller widget", Type: history.Updated, Object: s.last.Object, Revision: s.last.Revision, Outcome: outcome}
	if len(s.last.Before) == 0 {
		event.Type = history.Created
	} else if len(s.last.After) == 0 {
		event.Type = history.Deleted
	}
	return s.Add(history.Record{Actor: Operator, Event: event}).Seq
}

// Reconcile adds a reconcile of the controller "widget", which reads the named object from its cache and calls body.
// It returns the place of the reconcile's result.
func (s *Script) Reconcile(name string, trigger history.Seq, result history.Result, body func()) history.Seq {
	_, key, _ := strings.Cut(name, " ")
	s.running = s.Add(history.Record{Actor: Operator, Reconcile: &history.Reconcile{Controller: "controller widget", Key: key, ID: fmt.Sprint(history.Now()), Triggers: []history.Seq{trigger}}})
	s.Request(Operator, "get", name, func(r *history.Request) { r.Cached = true })
	if body != nil {
		body()
	}
	result.Reconcile, s.running = s.running.Seq, nil
	return s.Add(history.Record{Actor: Operator, Result: &result}).Seq
}

// Say adds a log line of the running reconcile.
func (s *Script) Say(text string) {
	s.Add(history.Record{Actor: Operator, Line: &history.Line{Text: fmt.Sprintf(`%s "controller"="widget" "reconcileID"=%q`, text, s.running.Reconcile.ID)}})
}

// Busy adds the usual life of objects with pods of a realistic size, until it has added at least n records.
func (s *Script) Busy(n int) {
	const pod = `, spec: {nodeName: node-1, restartPolicy: Always, dnsPolicy: ClusterFirst, terminationGracePeriodSeconds: 30, securityContext: {},
		containers: [{name: app, image: "registry.example/app:1", args: [serve, --port, "8080"], ports: [{name: web, containerPort: 8080}],
		env: [{name: A, value: one}, {name: B, value: two}, {name: C, value: three}], resources: {limits: {cpu: "1", memory: 1Gi}, requests: {cpu: 100m, memory: 64Mi}},
		volumeMounts: [{name: data, mountPath: /data}, {name: token, mountPath: /token}]}], volumes: [{name: data, emptyDir: {}}, {name: token, secret: {secretName: token}}],
		tolerations: [{key: not-ready, operator: Exists, effect: NoExecute}, {key: unreachable, operator: Exists, effect: NoExecute}]}`
	const running = `, status: {phase: Running, podIP: 10.0.0.7, conditions: [{type: Ready, status: "True"}, {type: PodScheduled, status: "True"}, {type: Initialized, status: "True"}]}`
	for began, i := history.Now(), 0; int(history.Now()-began) < n; i++ {
		widget, child := fmt.Sprint("Widget ns/w", i), fmt.Sprint("Pod ns/p", i)
		s.Write(Test, "create", widget, "spec: {size: 1}")
		s.Reconcile(widget, s.Event(history.Enqueued), history.Result{}, func() {
			s.Say("making a pod")
			s.Write(Operator, "create", child, OwnedBy(widget)+pod)
		})
		s.Write(System, "patch", child, OwnedBy(widget)+pod+running)
		s.Reconcile(widget, s.Event(history.Enqueued), history.Result{}, func() {
			s.Request(Operator, "get", child)
			s.Write(Operator, "update", widget, "spec: {size: 1}, status: {ready: 1}", func(r *history.Request) { r.Subresource = "status" })
		})
		s.Reconcile(widget, s.Event(history.Enqueued), history.Result{}, nil)
	}
}
