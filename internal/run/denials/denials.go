// Package denials notes the requests that RBAC refuses an operator.
package denials

import (
	"errors"
	"net/http"
	"regexp"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/request"
)

// byAuthoriser tells RBAC's refusals from those of admission, which are 403 too.
var byAuthoriser = regexp.MustCompile(`User "[^"]*" cannot |is attempting to grant RBAC permissions|cannot set (blockOwnerDeletion|an ownerRef)`)

const maxDenials = 100

// Log has one operator's refusals. Each is reported once, since informers and
// reconcilers repeat them without end.
type Log struct {
	// Report is nil if refusals are no failures.
	Report func(message string)

	mu   sync.Mutex
	seen []string
}

// List returns the refusals.
func (d *Log) List() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.seen)
}

// Forget makes a restarted operator's denials count anew.
func (d *Log) Forget() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.seen = nil
}

// Check fails a start that would otherwise wait for a cache that cannot fill.
func (d *Log) Check() error {
	if d.Report != nil && len(d.List()) > 0 {
		return errors.New("it lacks permissions")
	}
	return nil
}

// Wrap returns next, observed.
func (d *Log) Wrap(next http.RoundTripper) http.RoundTripper {
	return kube.Around(next, func(req *http.Request) (*http.Response, error) { return d.roundTrip(next, req) })
}

func (d *Log) roundTrip(next http.RoundTripper, req *http.Request) (*http.Response, error) {
	resp, err := next.RoundTrip(req)
	if err != nil || resp.StatusCode != http.StatusForbidden {
		return resp, err
	}
	body := request.Peek(&resp.Body)
	var status metav1.Status
	if _, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, &status); err == nil && byAuthoriser.MatchString(status.Message) {
		d.add(status.Message)
	}
	return resp, nil
}

func (d *Log) add(message string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !slices.Contains(d.seen, message) {
		if d.Report != nil {
			d.Report(message)
		}
		d.seen = append(d.seen[max(0, len(d.seen)+1-maxDenials):], message)
	}
}
