//go:build unix

package keeper

import (
	"os"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/internal/base/settings"
)

func TestTheUsersDirectoryKeepsItsMode(t *testing.T) {
	g := NewWithT(t)
	dir, err := os.MkdirTemp("/tmp", "k")
	g.Expect(err).To(Succeed())
	defer os.RemoveAll(dir)
	g.Expect(os.Chmod(dir, 0o755)).To(Succeed())
	registry, err := Open(settings.Settings{KeepDir: dir})
	g.Expect(err).To(Succeed())
	g.Expect(os.Stat(dir)).To(HaveField("Mode()", os.ModeDir|0o755))
	g.Expect(os.Stat(registry.dir)).To(HaveField("Mode()", os.ModeDir|0o700))
}
