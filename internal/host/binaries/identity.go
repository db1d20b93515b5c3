package binaries

import (
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/host/workdir"
)

// memo remembers a fact about each file for as long as the file is unchanged.
type memo struct {
	name  string
	mu    sync.Mutex
	facts map[string]string
}

// smallestServer tells a real binary from a script, whose answer may depend on other files.
const smallestServer = 10 << 20

// Stamp identifies a file on this machine, without reading it.
func Stamp(path string) (stamp string, size int64, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", 0, err
	}
	return fmt.Sprintf("%s %d %d", path, info.Size(), info.ModTime().UnixNano()), info.Size(), nil
}

func (m *memo) get(path string, learn func() (string, error)) (fact string, err error) {
	stamp, size, err := Stamp(path)
	if err != nil {
		return "", err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if fact, ok := m.facts[stamp]; ok {
		return fact, nil
	}
	if size >= smallestServer {
		fact, err = m.shared(path, stamp, learn)
	} else {
		fact, err = learn()
	}
	if err == nil {
		m.facts[stamp] = fact
	}
	return fact, err
}

// shared keeps the fact for the user's other processes, since learning it takes a tenth of a second.
func (m *memo) shared(path, stamp string, learn func() (string, error)) (string, error) {
	dir, err := workdir.Shared()
	if err != nil {
		return learn()
	}
	// One of 256 files, so that they do not pile up. The stamp comes last, and shows that the file is whole.
	file := filepath.Join(dir, fmt.Sprintf("%s-%02x", m.name, byte(crc32.ChecksumIEEE([]byte(path)))))
	noted, _ := os.ReadFile(file)
	if fact, ok := strings.CutSuffix(string(noted), "\n"+stamp); ok {
		return fact, nil
	}
	fact, err := learn()
	if err == nil {
		_ = os.WriteFile(file, []byte(fact+"\n"+stamp), 0o600) // or it is learnt again
	}
	return fact, err
}

var (
	versions       = memo{name: "version", facts: map[string]string{}}
	fingerprints   = memo{name: "fingerprint", facts: map[string]string{}}
	versionPattern = regexp.MustCompile(`\d+\.\d+\.\d+(-(alpha|beta|rc)\.\d+)?`)
)

// Version asks a server binary for its version.
func Version(ctx context.Context, path string) (*version.Version, error) {
	text, err := versions.get(path, func() (string, error) {
		ctx, cancel := poll.Within(ctx, time.Minute)
		defer cancel()
		cmd := exec.CommandContext(ctx, path, "--version")
		cmd.WaitDelay = time.Second
		out, err := cmd.CombinedOutput()
		if err != nil {
			return "", fmt.Errorf("%s --version: %w: %s", path, err, out)
		}
		if !versionPattern.Match(out) {
			return "", fmt.Errorf("%s --version printed no version: %q", path, out)
		}
		return string(versionPattern.Find(out)), nil
	})
	if err != nil {
		return nil, err
	}
	return parseVersion(text)
}

// checkVersion asks the binary only if have is nil and the answer matters.
func checkVersion(ctx context.Context, name, path string, have, want *version.Version) (err error) {
	if have == nil && want != nil {
		if have, err = Version(ctx, path); err != nil {
			return err
		}
	}
	switch {
	case have == nil || unstamped(have):
	case !satisfies(have, want):
		return fmt.Errorf("%s is version %s, not %s", path, have, want)
	case name == APIServer && have.LessThan(oldest):
		return fmt.Errorf("%s is version %s, and steadyenv needs %s or later", path, have, oldest)
	}
	return nil
}

// Fingerprint identifies a binary by its content, so it is the same on every
// machine. It guards against accidents only, and two CRCs take a tenth of the
// time of a cryptographic hash.
func Fingerprint(path string) (string, error) {
	return fingerprints.get(path, func() (string, error) {
		f, err := os.Open(path)
		if err != nil {
			return "", err
		}
		defer f.Close()
		a, b := crc32.NewIEEE(), crc32.New(crc32.MakeTable(crc32.Castagnoli))
		size, err := io.Copy(io.MultiWriter(a, b), f)
		return fmt.Sprintf("%d-%08x%08x", size, a.Sum32(), b.Sum32()), err
	})
}
