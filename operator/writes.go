package operator

import "time"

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
	// Code is the response's status, or 0 if there was none.
	Code int
	// Reconcile names the controller and the key whose reconcile made the write.
	// It is empty for a binary, and for a request without the reconcile's context.
	Reconcile string

	text string
}

// String returns the write as a line of a timeline.
func (w Write) String() string { return w.text }

func (b *base) writes() (writes []Write) {
	for _, w := range b.traffic.WritesAfter(0) {
		writes = append(writes, Write{w.Number, w.Time, w.Verb, w.Spelled(), w.Namespace, w.Name, w.Code, w.Reconcile, w.String()})
	}
	return writes
}
