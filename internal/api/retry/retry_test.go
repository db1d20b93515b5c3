package retry

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func TestClasses(t *testing.T) {
	internal := func(text string) error { return apierrors.NewInternalError(errors.New(text)) }
	for err, want := range map[error]bool{
		io.ErrUnexpectedEOF:                            true,
		apierrors.NewTooManyRequests("", 1):            true,
		apierrors.NewServiceUnavailable(""):            true,
		apierrors.NewTimeoutError("", 1):               true,
		internal("etcdserver: request timed out"):      true,
		&net.DNSError{IsTimeout: true}:                 true,
		&net.DNSError{IsNotFound: true}:                false,
		&tls.CertificateVerificationError{Err: io.EOF}: false,
		apierrors.NewBadRequest(""):                    false,
		apierrors.NewUnauthorized(""):                  false,
		apierrors.NewRequestEntityTooLargeError(""):    false,
		internal("etcdserver: request is too large"):   false,
		internal("resourceVersion should not be set"):  false,
	} {
		NewWithT(t).Expect(Transient(fmt.Errorf("wrapped: %w", err))).To(Equal(want), "%v", err)
	}
}

func TestDoStopsAtTheFirstLastingError(t *testing.T) {
	g, lasting := NewWithT(t), apierrors.NewBadRequest("no")
	answers := []error{io.EOF, lasting, nil}
	var retries atomic.Int64
	g.Expect(Do(Counting(t.Context(), &retries), "a request", func(context.Context) error {
		answer := answers[0]
		answers = answers[1:]
		return answer
	})).To(MatchError(lasting))
	g.Expect(retries.Load()).To(BeEquivalentTo(1))
}
