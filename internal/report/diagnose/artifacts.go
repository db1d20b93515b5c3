package diagnose

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/host/child"
)

// logBytes is how much of the end of each log is saved.
const logBytes = 16 << 20

// NewArtifactDir makes the directory for one failure of a command or check, among the user's artifacts.
func NewArtifactDir(name string) (string, error) { return newArtifactDir("failed-"+name, NoOwnDir) }

func newArtifactDir(name string, ownDir func() string) (string, error) {
	s, _ := settings.Read() // a start has reported bad values
	base := s.Artifacts
	if base == "" {
		base = cmp.Or(ownDir(), os.TempDir())
	}
	base, err := filepath.Abs(base)
	if err == nil {
		err = os.MkdirAll(base, 0o777)
	}
	if err != nil {
		return "", err
	}
	return os.MkdirTemp(base, "steadyenv-"+kube.Slug(name, 80)+"-")
}

// NoOwnDir is for a failure that has no test's directory to go to.
func NoOwnDir() string { return "" }

// unused numbers a path if there is a directory or log of that name already.
func unused(path string) string {
	for candidate, n := path, 2; ; candidate, n = fmt.Sprintf("%s-%d", path, n), n+1 {
		_, asDir := os.Stat(candidate)
		if _, asLog := os.Stat(candidate + ".log"); asDir != nil && asLog != nil {
			return candidate
		}
	}
}

// KeepLogs copies the logs of a start that has failed to the artifacts, and
// returns a sentence for its error. That is empty if no server had run.
func KeepLogs(cluster, logDir string) string {
	if files, _ := os.ReadDir(logDir); len(files) == 0 {
		return ""
	}
	dir, err := NewArtifactDir("start-" + cluster)
	if err == nil {
		err = saveLogs(logDir, dir, func(text string) string { return text })
	}
	if err != nil {
		return fmt.Sprintf("\nthe servers' logs could not be kept: %v", err)
	}
	return "\nthe servers' logs are in " + dir
}

func saveLogs(from, to string, clean func(string) string) error {
	files, err := os.ReadDir(from)
	errs := []error{err, os.MkdirAll(to, 0o700)}
	for _, file := range files {
		text, err := child.ReadTail(filepath.Join(from, file.Name()), 0, logBytes)
		if len(text) == logBytes {
			text = fmt.Appendf(nil, "[only the last %d MiB of this log are kept]\n%s", logBytes>>20, text)
		}
		errs = append(errs, err, os.WriteFile(filepath.Join(to, file.Name()), []byte(clean(string(text))), 0o600))
	}
	return errors.Join(errs...)
}
