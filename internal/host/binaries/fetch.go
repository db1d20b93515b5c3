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

// get returns the content at a URL, and tries again after a failure that can pass.
func get(ctx context.Context, url string) (content []byte, err error) {
	rule := func(err error, n int, usual time.Duration) (time.Duration, bool) {
		var p passing
		again := errors.As(err, &p) && n < fetchAttempts
		return min(p.wait(usual), longestBackoff), again
	}
	n, err := backoff.Do(ctx, "GET "+url, firstBackoff, rule, func() (err error) {
		content, err = getOnce(ctx, url)
		return err
	})
	if err != nil && n > 1 {
		err = fmt.Errorf("tried %d times: %w", n, err)
	}
	return content, err
}

// getChecked is [get] for content whose checksum is known. Nothing reaches the disk before it has been checked.
func getChecked(ctx context.Context, url string, h hash.Hash, want string) ([]byte, error) {
	logs.Info(ctx, "downloading", "url", url)
	content, err := get(ctx, url)
	h.Write(content)
	if got := hex.EncodeToString(h.Sum(nil)); err == nil && !strings.EqualFold(got, want) {
		return nil, fmt.Errorf("%w for %s: got %s, want %s", errChecksum, url, got, want)
	}
	return content, err
}

func getOnce(ctx context.Context, url string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, passing{error: err}
	}
	defer resp.Body.Close()
	switch code := resp.StatusCode; {
	// The release host now and then answers 404 for a file that it has.
	case code == http.StatusNotFound || code == http.StatusTooManyRequests || code >= http.StatusInternalServerError:
		return nil, passing{errors.New(resp.Status), resp.Header.Get("Retry-After")}
	case code != http.StatusOK:
		return nil, errors.New(resp.Status)
	}
	content, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, passing{error: err}
	}
	return content, nil
}
