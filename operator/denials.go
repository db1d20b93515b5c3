package operator

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"regexp"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
)

// byAuthoriser tells RBAC's refusals from those of admission, which are 403 too.
var byAuthoriser = regexp.MustCompile(`User "[^"]*" cannot |is attempting to grant RBAC permissions|cannot set (blockOwnerDeletion|an ownerRef)`)

const maxDenials = 100

// denials notes the requests that RBAC refuses an operator. Each is reported
// once, since informers and reconcilers repeat them without end.
type denials struct {
	report func(message string)
	fatal  bool

	mu   sync.Mutex
	seen []string
}

func (d *denials) list() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.seen)
}

// forget makes a restarted operator's denials count anew.
func (d *denials) forget() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.seen = nil
}

// check fails a start that would otherwise wait for a cache that cannot fill.
func (d *denials) check() error {
	if d.fatal && len(d.list()) > 0 {
		return errors.New("it lacks permissions")
	}
	return nil
}

func (d *denials) observe(next http.RoundTripper) http.RoundTripper { return observer{d, next} }

type observer struct {
	*denials
	next http.RoundTripper
}

func (o observer) WrappedRoundTripper() http.RoundTripper { return o.next }

func (o observer) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := o.next.RoundTrip(req)
	if err != nil || resp.StatusCode != http.StatusForbidden {
		return resp, err
	}
	body, err := io.ReadAll(resp.Body)
	if err := errors.Join(err, resp.Body.Close()); err != nil {
		return nil, err
	}
	resp.Body = io.NopCloser(bytes.NewReader(body))
	var status metav1.Status
	if _, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, &status); err == nil && byAuthoriser.MatchString(status.Message) {
		o.add(status.Message)
	}
	return resp, nil
}

func (d *denials) add(message string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !slices.Contains(d.seen, message) {
		d.report(message)
		d.seen = append(d.seen[max(0, len(d.seen)+1-maxDenials):], message)
	}
}
