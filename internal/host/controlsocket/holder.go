package controlsocket

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/host/workdir"
)

// answerGrace is how long after an order's time-out its holder gets to say why it has failed.
const answerGrace = 15 * time.Second

// Holder is a live process of this user's that has called [Listen].
type Holder struct {
	Info
	dir string
}

// List returns all holders.
func List(ctx context.Context) (holders []Holder, err error) {
	shared, err := workdir.Shared()
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(shared)
	for _, entry := range entries {
		h := Holder{dir: filepath.Join(shared, entry.Name())}
		text, _ := os.ReadFile(filepath.Join(h.dir, infoFile)) // most directories are no holder's
		if json.Unmarshal(text, &h.Info) != nil {
			continue
		}
		if conn, err := h.dial(ctx, "", ""); err == nil {
			_ = conn.Close()
			holders = append(holders, h)
		}
	}
	return holders, err
}

// ID returns the name by which people can choose it.
func (h Holder) ID() string { return idOf(h.dir) }

// idOf returns the random end of a directory's name.
func idOf(dir string) string { return dir[strings.LastIndex(dir, "-")+1:] }

func (h Holder) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(h.dir, socketFile))
}

// Order returns when the holder has obeyed, or with its error.
func (h Holder) Order(ctx context.Context, verb Verb, timeout time.Duration) error {
	ctx, cancel := poll.Within(ctx, max(timeout, timeout+answerGrace))
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, fmt.Sprintf("http://holder/%s/%s", verb, timeout), nil)
	if err != nil {
		return err
	}
	resp, err := (&http.Transport{DialContext: h.dial, DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return fmt.Errorf("process %d, which holds the clusters, has not answered: %w", h.PID, err)
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusOK {
		return nil
	}
	text, err := io.ReadAll(resp.Body)
	return errors.Join(errors.New(strings.TrimSpace(string(text))), err)
}
