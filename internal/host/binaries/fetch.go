package binaries

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/backoff"
	"github.com/steadyenv/steadyenv/internal/base/logs"
)

const (
	fetchAttempts = 5
	firstBackoff  = 500 * time.Millisecond
	// longestBackoff bounds what Retry-After can ask for.
	longestBackoff = 2 * time.Minute
)

var errChecksum = errors.New("checksum mismatch")

// passing is a failure that a later attempt may not meet.
type passing struct {
	error
	retryAfter string
}

func (p passing) Unwrap() error { return p.error }

func (p passing) wait(otherwise time.Duration) time.Duration {
	if seconds, err := strconv.ParseUint(p.retryAfter, 10, 31); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if at, err := http.ParseTime(p.retryAfter); err == nil {
		return time.Until(at)
	}
	return otherwise
}

func withRetries(ctx context.Context, url string, attempt func() error) error {
	n, err := backoff.Do(ctx, "GET "+url, firstBackoff, func(err error, n int, usual time.Duration) (time.Duration, bool) {
		var p passing
		again := errors.As(err, &p) && n < fetchAttempts
		return min(p.wait(usual), longestBackoff), again
	}, attempt)
	if err != nil && n > 1 {
		return fmt.Errorf("tried %d times: %w", n, err)
	}
	return err
}

func getText(ctx context.Context, url string) (string, error) {
	var text strings.Builder
	err := withRetries(ctx, url, func() error {
		text.Reset()
		return get(ctx, url, &text)
	})
	return text.String(), err
}

func getChecked(ctx context.Context, url, file string, h hash.Hash, want string) error {
	logs.Info(ctx, "downloading", "url", url)
	err := withRetries(ctx, url, func() error {
		h.Reset()
		return writeExecutable(file, func(w io.Writer) error { return get(ctx, url, io.MultiWriter(w, h)) })
	})
	if got := hex.EncodeToString(h.Sum(nil)); err == nil && !strings.EqualFold(got, want) {
		return fmt.Errorf("%w for %s: got %s, want %s", errChecksum, url, got, want)
	}
	return err
}

func get(ctx context.Context, url string, w io.Writer) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return passing{error: err}
	}
	defer resp.Body.Close()
	if code := resp.StatusCode; code != http.StatusOK {
		err := errors.New(resp.Status)
		// The release host now and then answers 404 for a file that it has.
		if code == http.StatusNotFound || code == http.StatusTooManyRequests || code >= http.StatusInternalServerError {
			return passing{err, resp.Header.Get("Retry-After")}
		}
		return err
	}
	if _, err := io.Copy(w, resp.Body); err != nil {
		return passing{error: err}
	}
	return nil
}
