package binaries

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"net/http"
	"os"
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

// get returns the content at a URL.
func get(ctx context.Context, url string) ([]byte, error) {
	var content bytes.Buffer
	err := fetch(ctx, url, func(body io.Reader) error {
		content.Reset()
		_, err := content.ReadFrom(body)
		return err
	})
	return content.Bytes(), err
}

// getChecked writes the content at a URL to a file, which the caller must not use after an error.
func getChecked(ctx context.Context, url, file string, h hash.Hash, want string) error {
	logs.Info(ctx, "downloading", "url", url)
	err := fetch(ctx, url, func(body io.Reader) error {
		h.Reset()
		return save(file, io.TeeReader(body, h))
	})
	if got := hex.EncodeToString(h.Sum(nil)); err == nil && !strings.EqualFold(got, want) {
		return fmt.Errorf("%w for %s: got %s, want %s", errChecksum, url, got, want)
	}
	return err
}

func save(path string, content io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o700)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}

// fetch gives the content at a URL to read, and tries again after a failure that can pass.
func fetch(ctx context.Context, url string, read func(io.Reader) error) error {
	rule := func(err error, n int, usual time.Duration) (time.Duration, bool) {
		var p passing
		again := errors.As(err, &p) && n < fetchAttempts
		return min(p.wait(usual), longestBackoff), again
	}
	n, err := backoff.Do(ctx, "GET "+url, firstBackoff, rule, func() error { return fetchOnce(ctx, url, read) })
	if err != nil && n > 1 {
		err = fmt.Errorf("tried %d times: %w", n, err)
	}
	return err
}

func fetchOnce(ctx context.Context, url string, read func(io.Reader) error) error {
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
	switch code := resp.StatusCode; {
	// The release host now and then answers 404 for a file that it has.
	case code == http.StatusNotFound || code == http.StatusTooManyRequests || code >= http.StatusInternalServerError:
		return passing{errors.New(resp.Status), resp.Header.Get("Retry-After")}
	case code != http.StatusOK:
		return errors.New(resp.Status)
	}
	if err = read(resp.Body); err != nil && !errors.As(err, new(*fs.PathError)) {
		return passing{error: err}
	}
	return err
}
