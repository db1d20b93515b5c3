package binaries

import (
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// memo remembers a fact about each file for as long as the file is unchanged.
type memo[T any] struct {
	mu    sync.Mutex
	facts map[string]T
}

func (m *memo[T]) get(path string, learn func() (T, error)) (fact T, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return fact, err
	}
	key := fmt.Sprint(path, info.Size(), info.ModTime().UnixNano())
	m.mu.Lock()
	defer m.mu.Unlock()
	if fact, ok := m.facts[key]; ok {
		return fact, nil
	}
	if fact, err = learn(); err != nil {
		return fact, err
	}
	if m.facts == nil {
		m.facts = map[string]T{}
	}
	m.facts[key] = fact
	return fact, nil
}

var (
	versions       memo[*version.Version]
	fingerprints   memo[string]
	versionPattern = regexp.MustCompile(`\d+\.\d+\.\d+`)
)

// Version asks a server binary for its version.
func Version(ctx context.Context, path string) (*version.Version, error) {
	return versions.get(path, func() (*version.Version, error) {
		ctx, cancel := poll.Within(ctx, time.Minute)
		defer cancel()
		cmd := exec.CommandContext(ctx, path, "--version")
		cmd.WaitDelay = time.Second
		out, err := cmd.CombinedOutput()
		if err != nil {
			return nil, fmt.Errorf("%s --version: %w: %s", path, err, out)
		}
		v, err := version.ParseGeneric(string(versionPattern.Find(out)))
		if err != nil {
			return nil, fmt.Errorf("%s --version printed no version: %q", path, out)
		}
		return v, nil
	})
}

func checkVersion(ctx context.Context, path string, have, want *version.Version) (err error) {
	if want == nil {
		return nil
	}
	if have == nil {
		if have, err = Version(ctx, path); err != nil {
			return err
		}
	}
	if !satisfies(have, want) {
		return fmt.Errorf("%s is version %s, not %s", path, have, want)
	}
	return nil
}

// satisfies reports whether have is the version, or of the minor version, wanted.
func satisfies(have, want *version.Version) bool {
	if want == nil {
		return true
	}
	n := len(want.Components())
	return len(have.Components()) >= n && slices.Equal(have.Components()[:n], want.Components())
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

// EtcdAdvice says what is wrong with an etcd version, or returns "".
func EtcdAdvice(text string) string {
	v, err := version.ParseGeneric(text)
	if err != nil || v.AtLeast(version.MustParseGeneric("3.5.13")) || v.Minor() == 4 && v.Patch() >= 31 {
		return ""
	}
	return fmt.Sprintf("etcd %s is too old for the API server's watches: streaming lists hang, so informers may never sync. "+
		"Use etcd 3.5.13 or later: name it in TEST_ASSET_ETCD, or run `setup-envtest use`", text)
}
