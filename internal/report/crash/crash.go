// Package crash keeps the trace of a crash under `ginkgo -p`.
//
// There, Ginkgo points standard error at a pipe that the same process reads,
// so the trace dies with the process. It does so in RunSpecs: only during
// initialisation is the real standard error still at hand.
package crash

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/base/settings"
)

// The runtime writes a crash to one extra descriptor only, so a shell copies
// it to the terminal and a file. It makes no file unless there is a crash.
const copier = `trap '' INT TERM
IFS= read -r first || exit 0
umask 077
mkdir -p "$1"
echo "steadyenv: a goroutine crashed this test process; the trace is also in $2" >&2
{ printf '%s\n' "$first"; cat; } | tee "$2" >&2`

func init() {
	parallel := slices.ContainsFunc(os.Args, func(arg string) bool {
		total, ok := strings.CutPrefix(strings.TrimLeft(arg, "-"), "ginkgo.parallel.total")
		return ok && total != "=1"
	})
	// On Windows, Ginkgo leaves standard error alone.
	if !parallel || runtime.GOOS == "windows" {
		return
	}
	if err := divert(); err != nil {
		fmt.Fprintln(os.Stderr, "steadyenv: the trace of a crash would be lost:", err)
	}
}

func divert() error {
	s, _ := settings.Read() // the first start reports bad values
	dir, err := filepath.Abs(cmp.Or(s.Artifacts, os.TempDir()))
	if err != nil {
		return err
	}
	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	defer r.Close()
	cmd := exec.Command("/bin/sh", "-c", copier, "steadyenv-crash", dir, filepath.Join(dir, fmt.Sprintf("steadyenv-crash-%d.log", os.Getpid())))
	cmd.Stdin, cmd.Stderr = r, os.Stderr
	if err := cmd.Start(); err != nil {
		return errors.Join(err, w.Close())
	}
	copies = w
	return debug.SetCrashOutput(w, debug.CrashOptions{})
}

var copies *os.File // to the copier, if one runs

// Reclaim takes the crash output back. Newer versions of Ginkgo point it at the
// terminal alone before each spec.
func Reclaim() {
	if copies != nil {
		_ = debug.SetCrashOutput(copies, debug.CrashOptions{}) // if this fails, the output stays where Ginkgo has pointed it
	}
}
