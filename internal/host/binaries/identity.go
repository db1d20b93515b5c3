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
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/host/cache"
)

// smallestServer is the size from which a file counts as a real binary. A smaller one may be a script, whose answer can depend on other
// files.
const smallestServer = 10 << 20

// Stamp identifies a file on this machine, without reading it.
func Stamp(path string) (stamp string, size int64, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", 0, err
	}
	return fmt.Sprintf("%s %d %d", path, info.Size(), info.ModTime().UnixNano()), info.Size(), nil
}

// facts has what this process has learnt about files, by question and stamp.
var facts sync.Map

// remember returns what learn says about a file. Learning takes a tenth of a second, so
// the answer is kept for as long as the file is unchanged, and for a real binary in the cache too.
func remember(ctx context.Context, question, path string, learn func() (string, error)) (string, error) {
	stamp, size, err := Stamp(path)
	if err != nil {
		return "", err
	}
	key := cache.Key(question, stamp)
	if fact, ok := facts.Load(key); ok {
		return fact.(string), nil
	}
	s, _ := settings.From(ctx) // the start reports bad values
	store := cache.Open(s)
	shared := store != nil && size >= smallestServer
	if shared {
		if fact, err := store.Get(cache.BinaryFact, key); err == nil {
			return string(fact), nil
		}
	}
	fact, err := learn()
	if err != nil {
		return "", err
	}
	facts.Store(key, fact)
	if shared {
		// If this fails, the next process learns the fact again.
		_ = store.Put(cache.Head{Kind: cache.BinaryFact, Key: key, Summary: "the " + question + " of " + path}, []byte(fact))
	}
	return fact, nil
}

var versionPattern = regexp.MustCompile(`\d+\.\d+\.\d+(-(alpha|beta|rc)\.\d+)?`)

// Version asks a server binary for its version.
func Version(ctx context.Context, path string) (*version.Version, error) {
	text, err := remember(ctx, "version", path, func() (string, error) {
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

// locate returns the absolute path of an executable if its version will do. It runs the executable only if have is nil and want is not.
func locate(ctx context.Context, name, candidate string, have, want *version.Version) (string, error) {
	path, err := exec.LookPath(candidate)
	if err == nil && have == nil && want != nil {
		have, err = Version(ctx, path)
	}
	switch {
	case err != nil:
		return "", err
	case have == nil || unstamped(have):
	case !satisfies(have, want):
		return "", fmt.Errorf("%s is version %s, not %s", path, have, want)
	case name == APIServer && have.LessThan(oldest):
		return "", fmt.Errorf("%s is version %s, and steadyenv needs %s or later", path, have, oldest)
	}
	return filepath.Abs(path)
}

// Fingerprint identifies a binary by its content, so it is the same on every
// machine. It guards against accidents only, and two CRCs take a tenth of the
// time of a cryptographic hash.
func Fingerprint(ctx context.Context, path string) (string, error) {
	return remember(ctx, "fingerprint", path, func() (string, error) {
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
