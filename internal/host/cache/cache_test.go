package cache

import (
	"bytes"
	"crypto/sha256"
	"os"
	"path/filepath"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/steadyenv/steadyenv/internal/base/settings"
)

func TestDamagedAndForeignEntriesAreMissing(t *testing.T) {
	g, s := NewWithT(t), Open(settings.Settings{CacheDir: t.TempDir(), CacheLimit: 1 << 20})
	g.Expect(s.Put(Head{Kind: Snapshot, Key: "a"}, []byte("body"))).To(Succeed())
	g.Expect(s.Get(Snapshot, "a")).To(BeEquivalentTo("body"))
	whole, _ := os.ReadFile(s.path(Snapshot, "a"))

	g.Expect(os.WriteFile(s.path(Snapshot, "b"), whole, 0o600)).To(Succeed())
	g.Expect(s.Get(Snapshot, "b")).Error().To(MatchError(ContainSubstring("another configuration")))
	for i := range whole {
		flipped := bytes.Clone(whole)
		flipped[i] ^= 1
		for _, damaged := range [][]byte{flipped, whole[:i]} {
			g.Expect(os.WriteFile(s.path(Snapshot, "a"), damaged, 0o600)).To(Succeed())
			g.Expect(s.Get(Snapshot, "a")).Error().To(HaveOccurred())
		}
	}
}

func TestCapEvictsTheLeastRecentlyUsed(t *testing.T) {
	g, s := NewWithT(t), Open(settings.Settings{CacheDir: t.TempDir(), CacheLimit: 2500})
	body := make([]byte, 1000)
	for i, key := range []string{"used", "unused"} {
		g.Expect(s.Put(Head{Kind: Snapshot, Key: key}, body)).To(Succeed())
		g.Expect(os.Chtimes(s.path(Snapshot, key), time.Time{}, time.Now().Add(time.Duration(i-2)*time.Hour))).To(Succeed())
	}
	g.Expect(s.Get(Snapshot, "used")).To(Equal(body))
	g.Expect(s.Put(Head{Kind: Snapshot, Key: "new"}, body)).To(Succeed())
	g.Expect(s.List()).To(ConsistOf(HaveField("Key", "used"), HaveField("Key", "new")))
	g.Expect(s.Put(Head{Kind: Snapshot, Key: "large"}, make([]byte, 3000))).To(MatchError(ContainSubstring("STEADYENV_CACHE_MB")))
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(format + `{"kind":"snapshot","key":"a"}` + "\nbody"))
	f.Fuzz(func(t *testing.T, content []byte) {
		sum := sha256.Sum256(content)
		_, body, err := decode(append(bytes.Clone(content), sum[:]...))
		if err == nil && (!bytes.HasPrefix(content, []byte(format)) || !bytes.HasSuffix(content, append([]byte("\n"), body...))) {
			t.Errorf("%q was read as the body %q", content, body)
		}
	})
}

// The bytes and the keys are what release 726b1d5 wrote.
func TestFormatOne(t *testing.T) {
	g, s := NewWithT(t), Open(settings.Settings{CacheDir: t.TempDir(), CacheLimit: 1 << 20})
	g.Expect(s.Put(Head{Kind: ParsedCRDs, Key: "k", Summary: "s", Family: "f", Parts: map[string]string{"a": "b"}}, []byte("body"))).To(Succeed())
	text := "steadyenv cache entry, format 1\n" + `{"kind":"crds","key":"k","summary":"s","family":"f","parts":{"a":"b"}}` + "\nbody"
	sum := sha256.Sum256([]byte(text))
	g.Expect(s.Dir).To(HaveSuffix("entries-v1"))
	g.Expect(os.ReadFile(filepath.Join(s.Dir, "k.crds"))).To(BeEquivalentTo(text + string(sum[:])))
	g.Expect(Key("a", "b")).To(Equal("6a870fc7816a8268b169a4b6c225bf8b"))
}
