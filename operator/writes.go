package operator

import (
	"fmt"
	"time"
)

// Write is a request with which an operator changed an object, or tried to.
// Dry runs and the renewals of a leader's lease are not recorded.
type Write struct {
	// Number counts the operator's writes from 1, across restarts, in the order of their answers.
	Number int
	// Time is when the answer came.
	Time time.Time
	// Verb is create, update, patch, delete or deletecollection.
	Verb string
	// Resource is spelled like "pods", "jobs.batch" or "jobs.batch/status".
	Resource string
	// Namespace and Name are the object's, with a generated name as the server made it.
	Namespace, Name string
	// Cluster names the cluster that it went to, or gives the host of a server that is no cluster of this process.
	Cluster string
	// Code is the response's status, or 0 if there was none.
	Code int
	// Reconcile names the controller and the key whose reconcile made the write.
	// It is empty for a binary, and for a request without the reconcile's context.
	Reconcile string

	text string
}

// String returns the write as a line of a timeline.
func (w Write) String() string { return w.text }

// Writes returns the writes of all its runs, oldest first. It panics if the operator
// has made more than 100,000 requests, so that no test asserts on a part of them.
func (l *lifecycle) Writes() (writes []Write) {
	entries, err := l.tap.Ledger()
	if err != nil {
		panic(err)
	}
	for _, record := range entries {
		r := record.Request
		if !r.IsWrite() {
			continue
		}
		w := Write{Number: r.Number, Time: record.Time, Verb: r.Verb, Resource: r.Spelled(), Namespace: r.Namespace, Name: r.Name, Cluster: record.Cluster, Code: r.Code}
		w.text = fmt.Sprintf("#%d %s %s", w.Number, w.Time.Format("15:04:05.000"), r)
		if w.Cluster != l.cluster.Name() {
			w.text += " on cluster " + w.Cluster
		}
		if !r.Accepted() {
			w.text += ": " + r.Refusal()
		}
		if record.Cause != nil {
			w.Reconcile = record.Cause.String()
			w.text += ", in " + w.Reconcile
		}
		writes = append(writes, w)
	}
	return writes
}
