//go:build unix

package workdir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
)

func TestSharedRefusesWhatOthersCanWrite(t *testing.T) {
	g, base := NewWithT(t), t.TempDir()
	t.Setenv("STEADYENV_TMPDIR", base)
	name := filepath.Join(base, fmt.Sprint("steadyenv-", os.Getuid()))
	refusal := MatchError(And(ContainSubstring(name), ContainSubstring("STEADYENV_TMPDIR")))
	g.Expect(Shared()).To(Equal(name))
	g.Expect(os.Chmod(name, 0o777)).To(Succeed())
	g.Expect(Shared()).Error().To(refusal)
	g.Expect(errors.Join(os.Remove(name), os.Symlink(t.TempDir(), name))).To(Succeed())
	g.Expect(Shared()).Error().To(refusal)
	g.Expect(errors.Join(os.Remove(name), os.Mkdir(name, 0o700))).To(Succeed())
	if os.Chown(name, os.Getuid()+1, -1) == nil { // only root can give a directory away
		g.Expect(Shared()).Error().To(refusal)
	}
}
