package binaries

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/host/workdir"
)

// bare is a machine with no binaries, offline. It returns the project's directory.
func bare(t *testing.T) string {
	dir := t.TempDir()
	for _, name := range []string{"HOME", "XDG_DATA_HOME", "PATH", "STEADYENV_CACHE"} {
		t.Setenv(name, filepath.Join(dir, name))
	}
	for _, name := range []string{"KUBEBUILDER_ASSETS", "TEST_ASSET_KUBE_APISERVER", "TEST_ASSET_ETCD", "STEADYENV_KUBERNETES_VERSION"} {
		t.Setenv(name, "")
		_ = os.Unsetenv(name) // Setenv puts the old value back
	}
	t.Setenv("STEADYENV_OFFLINE", "1")
	t.Chdir(dir)
	return dir
}

func standIn(v string) []byte { return []byte("#!/bin/sh\necho Kubernetes v" + v + "\n") }

func put(g *WithT, dir, v string) string {
	g.Expect(os.MkdirAll(dir, 0o700)).To(Succeed())
	for _, name := range []string{APIServer, Etcd} {
		g.Expect(os.WriteFile(filepath.Join(dir, name), standIn(v), 0o700)).To(Succeed())
	}
	return dir
}

func finder(g *WithT, chosen string) *Finder {
	s, err := settings.Read()
	g.Expect(err).NotTo(HaveOccurred())
	f, err := NewFinder(&envtest.Environment{}, s, chosen)
	g.Expect(err).NotTo(HaveOccurred())
	return f
}

func TestOrderOfPlaces(t *testing.T) {
	g, dir := NewWithT(t), bare(t)
	_, err := finder(g, "").Find(t.Context())
	for _, text := range []string{"TEST_ASSET_KUBE_APISERVER", "KUBEBUILDER_ASSETS", "setup-envtest's store", "bin/k8s", "PATH", "STEADYENV_OFFLINE", "steadyenv@latest install"} {
		g.Expect(err).To(MatchError(ContainSubstring(text)))
	}
	expect := func(chosen, want string) {
		t.Helper()
		g.Expect(finder(g, chosen).Find(t.Context())).To(And(
			HaveField("APIServer.Path", filepath.Join(want, APIServer)), HaveField("Etcd.Path", filepath.Join(want, Etcd))))
	}
	onPath := put(g, os.Getenv("PATH"), "1.30.1")
	expect("", onPath)
	store, _ := envtest.SetupEnvtestDefaultBinaryAssetsDirectory()
	older := put(g, filepath.Join(store, "1.32.9-"+platform), "1.32.9")
	expect("", put(g, filepath.Join(store, "1.32.10-"+platform), "1.32.10"))
	implied := put(g, filepath.Join(store, "1.31.2-"+platform), "1.31.2")
	g.Expect(os.WriteFile("go.mod", []byte("module a\r\n\r\nrequire (\r\n\tk8s.io/api v0.31.4 // indirect\r\n)\r\n"), 0o600)).To(Succeed())
	expect("", implied)
	put(g, filepath.Join(dir, "bin", "k8s", "1.29.0-"+platform), "1.29.0")
	expect("", implied)
	expect("", put(g, filepath.Join(dir, "bin", "k8s", "1.30.0-"+platform), "1.30.0"))
	t.Setenv("KUBEBUILDER_ASSETS", put(g, filepath.Join(dir, "assets"), "1.33.0"))
	expect("", filepath.Join(dir, "assets"))
	expect("1.30.1", onPath)
	expect("v1.32.9", older)

	t.Setenv("TEST_ASSET_ETCD", filepath.Join(dir, "typo"))
	g.Expect(finder(g, "").Find(t.Context())).Error().To(MatchError(ContainSubstring("as given by TEST_ASSET_ETCD")))
}

// release serves an envtest release and a controller manager on loopback.
func release(t *testing.T, corrupt *atomic.Bool) (requests *atomic.Int32) {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	files := tar.NewWriter(zipped)
	for _, name := range []string{"controller-tools/envtest/" + APIServer, "../../" + Etcd, "../../other"} {
		_ = files.WriteHeader(&tar.Header{Name: name, Size: int64(len(standIn("1.34.3")))})
		_, _ = files.Write(standIn("1.34.3"))
	}
	_, _ = files.Close(), zipped.Close()
	requests = &atomic.Int32{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		switch {
		case r.URL.Path == "/index":
			fmt.Fprintln(w, "releases:")
			for _, v := range []string{"v1.34.0", "v1.34.3", "v1.35.0-alpha.1"} {
				fmt.Fprintf(w, "  %s:\n    envtest-%[1]s-%s.tar.gz: {hash: '%x', selfLink: 'http://%s/archive'}\n", v, platform, sha512.Sum512(archive.Bytes()), r.Host)
			}
		case strings.HasSuffix(r.URL.Path, ".sha256"):
			fmt.Fprintf(w, "%x\n", sha256.Sum256(standIn("1.34.3")))
		case corrupt.Load():
			fmt.Fprint(w, "something else")
		case r.URL.Path == "/archive":
			_, _ = w.Write(archive.Bytes())
		default:
			_, _ = w.Write(standIn("1.34.3"))
		}
	}))
	t.Cleanup(server.Close)
	t.Setenv("STEADYENV_ENVTEST_INDEX_URL", server.URL+"/index")
	t.Setenv("STEADYENV_RELEASE_URL", server.URL)
	t.Setenv("STEADYENV_OFFLINE", "0")
	return requests
}

func TestDownload(t *testing.T) {
	g, _ := NewWithT(t), bare(t)
	var corrupt atomic.Bool
	requests, ctx, v := release(t, &corrupt), t.Context(), version.MustParseGeneric("1.34.3")
	dir := filepath.Join(os.Getenv("STEADYENV_CACHE"), "bin", "1.34.3-"+platform)

	corrupt.Store(true)
	g.Expect(finder(g, "").Find(ctx)).Error().To(MatchError(ContainSubstring("checksum mismatch")))
	g.Expect(finder(g, "").getCompanion(ctx, Scheduler, v, "linux")).Error().To(MatchError(ContainSubstring("checksum mismatch")))
	g.Expect(dir).NotTo(BeADirectory())

	corrupt.Store(false)
	g.Expect(finder(g, "1.34.2").Find(ctx)).Error().To(MatchError(ContainSubstring("it has 1.34.3, 1.34.0")))
	g.Expect(finder(g, "v1.35.0-alpha.3").Find(ctx)).Error().To(MatchError(ContainSubstring("no fitting release")))
	g.Expect(finder(g, "").Find(ctx)).To(HaveField("Etcd.Path", filepath.Join(dir, Etcd)))
	g.Expect(finder(g, "").getCompanion(ctx, Scheduler, v, "linux")).To(HaveField("Path", filepath.Join(dir, Scheduler)))
	g.Expect(os.ReadDir(dir)).To(HaveLen(3))

	before := requests.Load()
	set, err := finder(g, "1.34").Find(ctx)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(finder(g, "").FindCompanion(ctx, Scheduler, set.APIServer)).To(HaveField("Path", filepath.Join(dir, Scheduler)))
	g.Expect(requests.Load()).To(Equal(before))
	g.Expect(finder(g, "v1.35.0-alpha.1").Find(ctx)).To(HaveField("APIServer.Path", ContainSubstring("1.35.0-alpha.1")))
}

func TestOneOfManyStartsDownloads(t *testing.T) {
	g, _ := NewWithT(t), bare(t)
	requests := release(t, new(atomic.Bool))
	g.Expect(catch.Each(t.Context(), -1, make([]int, 4), func(ctx context.Context, _ int) error {
		_, err := finder(g, "").Find(ctx)
		return err
	})).To(Succeed())
	g.Expect(requests.Load()).To(BeEquivalentTo(2), "the index and the archive")
}

func TestADownloadIsTriedAgain(t *testing.T) {
	g, codes := NewWithT(t), make(chan int, 20)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "0")
		code := <-codes
		w.WriteHeader(code)
		fmt.Fprint(w, code)
	}))
	defer server.Close()
	for _, code := range []int{404, 503, 504, 200, 403, 429, 500, 502, 503, 504} {
		codes <- code
	}
	g.Expect(get(t.Context(), server.URL)).To(BeEquivalentTo("200"))
	g.Expect(get(t.Context(), server.URL)).Error().To(MatchError(HaveSuffix("403 Forbidden")))
	g.Expect(get(t.Context(), server.URL)).Error().To(MatchError(ContainSubstring("tried 5 times")))
	g.Expect(passing{retryAfter: "7"}.wait(time.Second)).To(Equal(7 * time.Second))
	g.Expect(passing{retryAfter: "soon"}.wait(time.Second)).To(Equal(time.Second))
}

func TestDownloadsStayOutOfOtherToolsStores(t *testing.T) {
	g, dir := NewWithT(t), bare(t)
	shared, err := workdir.Shared()
	g.Expect(errors.Join(err, os.WriteFile("file", nil, 0o600))).To(Succeed())
	for _, cache := range []string{"off", filepath.Join(dir, "file", "unwritable")} {
		t.Setenv("STEADYENV_CACHE", cache)
		g.Expect(finder(g, "").downloadDir()).To(Equal(filepath.Join(shared, "bin")))
	}
}

func TestAnOldServerIsRefused(t *testing.T) {
	NewWithT(t).Expect(NewFinder(&envtest.Environment{}, settings.Settings{}, "1.29")).Error().To(MatchError(ContainSubstring("1.30 or later")))
}

func TestEtcdAdvice(t *testing.T) {
	NewWithT(t).Expect(EtcdAdvice("3.5.12", "v1.30.3")).To(BeEmpty())
	for v, tooOld := range map[string]bool{"3.4.16": true, "3.4.31": false, "3.5.12": true, "3.5.13": false, "3.7.0": false} {
		if advice := EtcdAdvice(v, "v1.31.0"); strings.Contains(advice, "TEST_ASSET_ETCD") != tooOld {
			t.Errorf("etcd %s: %q", v, advice)
		}
	}
}

func TestEmptyAssetsVariableIsCalledEmpty(t *testing.T) {
	t.Setenv("KUBEBUILDER_ASSETS", "")
	_, err := search(t.Context(), APIServer, "", []place{{from: "KUBEBUILDER_ASSETS"}}, nil)
	NewWithT(t).Expect(err).To(MatchError(ContainSubstring("KUBEBUILDER_ASSETS: set, but empty")))
}

func TestAssetsVariableThatLeadsNowhereIsRefused(t *testing.T) {
	g, dir := NewWithT(t), bare(t)
	put(g, filepath.Join(dir, "bin", "k8s", "1.33.0-"+platform), "1.33.0")
	for value, cause := range map[string]string{"": "set, but empty", dir: "has no kube-apiserver"} {
		t.Setenv("KUBEBUILDER_ASSETS", value)
		g.Expect(finder(g, "").Find(t.Context())).Error().To(MatchError(ContainSubstring(cause)))
		g.Expect(finder(g, "1.33").Find(t.Context())).Error().To(Succeed())
	}
}
