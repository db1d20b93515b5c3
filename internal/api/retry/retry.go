// Package retry repeats API requests whose failure can heal.
package retry

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/steadyenv/steadyenv/internal/base/backoff"
)

// The server gives up on a write after 34 s. A request that takes longer than
// this was lost on the way.
const requestLimit = 40 * time.Second

type counterKey struct{}

// Counting returns a context in which [Do] adds each of its retries to count.
func Counting(ctx context.Context, count *atomic.Int64) context.Context {
	return context.WithValue(ctx, counterKey{}, count)
}

// Do calls request until it succeeds, fails for good, or ctx ends.
func Do(ctx context.Context, what string, request func(context.Context) error) error {
	attempts, err := backoff.Do(ctx, what, 50*time.Millisecond, rule, func() error { return once(ctx, request) })
	if count, counts := ctx.Value(counterKey{}).(*atomic.Int64); counts {
		count.Add(int64(attempts - 1))
	}
	return err
}

func rule(err error, _ int, usual time.Duration) (time.Duration, bool) {
	seconds, _ := apierrors.SuggestsClientDelay(err)
	return max(usual, wait.Jitter(time.Duration(min(seconds, 5))*time.Second, 0.2)), Transient(err)
}

// once makes one attempt. Its time limit leaves time for another attempt if this one gets no answer.
func once(ctx context.Context, request func(context.Context) error) error {
	limit := requestLimit
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, max(time.Until(deadline)/2, 5*time.Second))
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return request(ctx)
}

// Transient reports whether the same request may succeed later.
func Transient(err error) bool {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		// No answer has arrived. A later attempt may get one, unless the host name or the certificate is wrong.
		var certificate *tls.CertificateVerificationError
		var dns *net.DNSError
		return !errors.As(err, &certificate) && (!errors.As(err, &dns) || !dns.IsNotFound)
	}
	switch status.Status().Code {
	case http.StatusRequestTimeout, http.StatusTooManyRequests,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	case http.StatusInternalServerError:
		return !TooLarge(err) && !strings.Contains(err.Error(), "resourceVersion should not be set")
	}
	return false
}

// TooLarge reports whether the API server or etcd refused an object's size.
func TooLarge(err error) bool {
	return apierrors.IsRequestEntityTooLargeError(err) ||
		strings.Contains(err.Error(), "request is too large") ||
		strings.Contains(err.Error(), "message larger than max")
}
