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

func TestSharedPassesOverWhatOthersCanWrite(t *testing.T) {
	g, base := NewWithT(t), t.TempDir()
	name := filepath.Join(base, fmt.Sprint("steadyenv-", os.Getuid()))
	g.Expect(errors.Join(os.Mkdir(name, 0o700), os.Chmod(name, 0o777), os.Symlink(t.TempDir(), name+"-1"), os.Mkdir(name+"-2", 0o700))).To(Succeed())
	want := name + "-2"
	if os.Chown(want, os.Getuid()+1, -1) == nil { // only root can give a directory away
		want = name + "-3"
	}
	g.Expect(sharedIn([]string{filepath.Join(base, "missing"), base})).To(Equal(want))
}
