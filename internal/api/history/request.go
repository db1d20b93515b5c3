package history

import (
	"bytes"
	"net/http"
	"path"
	"regexp"
	"strings"
	"time"
)

// Request is a request with its outcome. It is recorded when the answer comes,
// which for a watch is when the watch opens.
type Request struct {
	// Verb is the API's: get, list, watch, create, update, patch, delete or deletecollection.
	Verb string
	// Object has no resource for paths such as /version. A generated name is as the server made it.
	Object
	Version, Subresource string
	// Kind is the object's, where a write's body or answer has named it.
	Kind string
	Path string

	// Sent is when the request began, and Began the last record before that.
	Sent  time.Time
	Began Seq
	// Reconcile is the record of the reconcile whose context the request had, or 0.
	Reconcile Seq
	// Source is the file and line of the code that made a write. It is empty for another process.
	Source string

	// Number counts the actor's writes from 1, and is 0 for all else. Dry runs,
	// reviews, tokens and the requests of a leader's election are no writes.
	Number int
	// Body is what a write has sent.
	Body []byte
	// GenerateName is set for a create that has left the name to the server.
	GenerateName string
	// Expected is the version that a write has named as its precondition, or 0.
	Expected Revision
	// Election is set for a request of a leader's election.
	Election bool
	// Cached is set for a get or list that the manager's cache has answered.
	Cached bool

	// Code is the answer's status, or 0 if there was none.
	Code int
	// Reason and Message are those of a refusal, such as "AlreadyExists". Without an answer, Message is the error.
	Reason, Message string
	// Warnings are the server's, such as that it has dropped an unknown field.
	Warnings []string
	// Revision is the version of the object that a write or a cached get has returned, or of a cached list's newest.
	Revision Revision
	// Stored is set if the server has accepted a write, even if a fault has then lost the answer.
	Stored bool
	// Removed is set if the write has taken its object out of storage, as the removal of the last finalizer does too.
	Removed bool
	// Fault describes the last fault that affected the request.
	Fault string
}

// IsWrite reports whether the request has changed an object, or tried to.
func (r *Request) IsWrite() bool { return r.Number > 0 }

// StandIn is the Resource of a call to a test's stand-in for an outside service. The call's Name is its path.
const StandIn = "stand-in"

// IsCall reports whether the request went to a stand-in. What it has changed there cannot be seen, so each accepted write counts as a change.
func (r *Request) IsCall() bool { return r.Resource == StandIn }

// Accepted reports whether the server has carried out the request.
func (r *Request) Accepted() bool { return r.Code/100 == 2 }

// byAuthoriser tells RBAC's refusals from those of admission, which are 403 too.
var byAuthoriser = regexp.MustCompile(`User "[^"]*" cannot |is attempting to grant RBAC permissions|cannot set (blockOwnerDeletion|an ownerRef)`)

// Denied reports whether the request was refused for want of a permission.
func (r *Request) Denied() bool {
	return r.Code == http.StatusForbidden && byAuthoriser.MatchString(r.Message)
}

var unknownField = regexp.MustCompile(`^unknown field "(.*)"`)

// Pruned returns the unknown fields that the server has warned of. It leaves out creationTimestamp, which Go sends even if it is not set.
func (r *Request) Pruned() (fields []string) {
	for _, warning := range r.Warnings {
		if match := unknownField.FindStringSubmatch(warning); match != nil && !strings.HasSuffix(match[1], ".creationTimestamp") {
			fields = append(fields, match[1])
		}
	}
	return fields
}

// IsOldLock reports whether an object is a ConfigMap or Endpoints with which an older client-go elects a leader, in place of a Lease or beside one.
func IsOldLock(resource string, object []byte) bool {
	return (resource == "configmaps" || resource == "endpoints") && bytes.Contains(object, []byte("control-plane.alpha.kubernetes.io/leader"))
}

// Spelled returns the resource as kubectl spells it: "pods", "jobs.batch" or "jobs.batch/status".
func (r *Request) Spelled() string { return strings.TrimSuffix(r.Resource+"/"+r.Subresource, "/") }

// String says what was asked, such as "update jobs.batch/status default/a".
func (r *Request) String() string {
	if r.Resource == "" {
		return r.Verb + " " + r.Path
	}
	return strings.TrimSpace(r.Verb + " " + r.Spelled() + " " + path.Join(r.Namespace, r.Name))
}

// Refusal says in a word or two why the request was not accepted, or returns "".
func (r *Request) Refusal() string {
	switch {
	case r.Accepted():
		return ""
	case r.Code == 0:
		return "no answer"
	case r.Reason == "AlreadyExists":
		return "Already Exists" // which shares its code with Conflict
	}
	return http.StatusText(r.Code)
}
