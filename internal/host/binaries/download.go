package binaries

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/yaml"

	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/host/workdir"
)

const downloadLimit = 15 * time.Minute

func (f *Finder) downloadDir() string {
	if f.env.DownloadBinaryAssets && f.env.BinaryAssetsDirectory != "" {
		return f.env.BinaryAssetsDirectory
	}
	if f.settings.CacheDir != "" {
		return filepath.Join(f.settings.CacheDir, "bin")
	}
	if dir, err := envtest.SetupEnvtestDefaultBinaryAssetsDirectory(); err == nil {
		return dir
	}
	dir, _ := workdir.Shared()
	return filepath.Join(dir, "bin")
}

// DownloadEnvtest fetches the newest fitting envtest release, and returns its directory.
func (f *Finder) DownloadEnvtest(ctx context.Context) (string, error) {
	if f.NoDownload != nil {
		return "", f.NoDownload
	}
	ctx, cancel := poll.ByDefault(ctx, downloadLimit)
	defer cancel()
	indexURL := cmp.Or(f.env.DownloadBinaryAssetsIndexURL, f.settings.EnvtestIndexURL, envtest.DefaultBinaryAssetsIndexURL)
	var text bytes.Buffer
	if err := get(ctx, indexURL, &text); err != nil {
		return "", err
	}
	var index struct {
		Releases map[string]map[string]struct{ Hash, SelfLink string }
	}
	if err := yaml.Unmarshal(text.Bytes(), &index); err != nil {
		return "", fmt.Errorf("reading %s: %w", indexURL, err)
	}
	var best *version.Version
	var link, sum string
	for name, archives := range index.Releases {
		v, err := version.ParseSemantic(name)
		archive, built := archives["envtest-"+name+"-"+platform+".tar.gz"]
		if err == nil && built && v.PreRelease() == "" && satisfies(v, f.want) && (best == nil || v.GreaterThan(best)) {
			best, link, sum = v, archive.SelfLink, archive.Hash
		}
	}
	if best == nil {
		return "", fmt.Errorf("%s has no fitting release for %s", indexURL, platform)
	}
	dir := f.versionDir(best)
	return dir, install(ctx, executable(dir, APIServer), func(staging string) error {
		archive := filepath.Join(staging, "archive")
		if err := getChecked(ctx, link, archive, sha512.New(), sum); err != nil {
			return err
		}
		if err := unpack(archive, staging); err != nil {
			return fmt.Errorf("unpacking %s: %w", link, err)
		}
		// The API server comes last, and marks the directory complete.
		for _, name := range []string{Etcd, Kubectl} {
			if err := os.Rename(executable(staging, name), executable(dir, name)); err != nil && name == Etcd {
				return fmt.Errorf("%s has no %s: %w", link, name, err)
			}
		}
		return nil
	})
}

// DownloadControllerManager fetches the binary from the Kubernetes release.
func (f *Finder) DownloadControllerManager(ctx context.Context, v *version.Version, goos string) (string, error) {
	if goos != "linux" {
		return "", fmt.Errorf("the Kubernetes project publishes no %s for %s; build it in a checkout of "+
			"github.com/kubernetes/kubernetes at v%s with `go build ./cmd/%[1]s`", ControllerManager, goos, v)
	}
	if f.NoDownload != nil {
		return "", f.NoDownload
	}
	ctx, cancel := poll.ByDefault(ctx, downloadLimit)
	defer cancel()
	target := executable(f.versionDir(v), ControllerManager)
	err := install(ctx, target, func(staging string) error {
		link := fmt.Sprintf("%s/v%s/bin/%s/%s/%s", strings.TrimSuffix(f.settings.ReleaseURL, "/"), v, goos, runtime.GOARCH, ControllerManager)
		var sum bytes.Buffer
		if err := get(ctx, link+".sha256", &sum); err != nil {
			return err
		}
		digest, _, _ := strings.Cut(strings.TrimSpace(sum.String()), " ")
		return getChecked(ctx, link, executable(staging, ControllerManager), sha256.New(), digest)
	})
	if err != nil {
		return "", err
	}
	return target, nil
}

func (f *Finder) versionDir(v *version.Version) string {
	return filepath.Join(f.downloadDir(), v.String()+"-"+platform)
}

// install has one process fetch target into a staging directory, from which
// it moves into place whole.
func install(ctx context.Context, target string, fetch func(staging string) error) error {
	dir := filepath.Dir(target)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	lock := flock.New(dir + ".lock")
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return fmt.Errorf("waiting for another download: %w", err)
	}
	defer lock.Close()
	defer os.Remove(dir) // succeeds only if nothing arrived
	if exists(target) {
		return nil
	}
	staging := filepath.Join(dir, "partial")
	if err := errors.Join(os.RemoveAll(staging), os.MkdirAll(staging, 0o700)); err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	if err := fetch(staging); err != nil {
		return err
	}
	return os.Rename(filepath.Join(staging, filepath.Base(target)), target)
}

func getChecked(ctx context.Context, url, file string, h hash.Hash, want string) error {
	logs.Info(ctx, "downloading", "url", url)
	err := writeExecutable(file, func(w io.Writer) error {
		return get(ctx, url, io.MultiWriter(w, h, &progress{report: func(mb int) { logs.Info(ctx, "downloading", "MB", mb) }}))
	})
	if got := hex.EncodeToString(h.Sum(nil)); err == nil && !strings.EqualFold(got, want) {
		return fmt.Errorf("checksum mismatch for %s: got %s, want %s", url, got, want)
	}
	return err
}

func get(ctx context.Context, url string, w io.Writer) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s", url, resp.Status)
	}
	if _, err := io.Copy(w, resp.Body); err != nil {
		return fmt.Errorf("GET %s: %w", url, err)
	}
	return nil
}

// unpack writes the archive's regular files into dir, by their base names only.
func unpack(archive, dir string) error {
	f, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer f.Close()
	unzipped, err := gzip.NewReader(f)
	if err != nil {
		return err
	}
	for files := tar.NewReader(unzipped); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		name := strings.TrimSuffix(path.Base(header.Name), ".exe")
		if header.Typeflag != tar.TypeReg || name != APIServer && name != Etcd && name != Kubectl {
			continue
		}
		err = writeExecutable(executable(dir, name), func(w io.Writer) error {
			_, err := io.Copy(w, files)
			return err
		})
		if err != nil {
			return err
		}
	}
}

func writeExecutable(name string, fill func(io.Writer) error) error {
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o700)
	if err != nil {
		return err
	}
	return errors.Join(fill(f), f.Close())
}

// progress reports every 10 MB.
type progress struct {
	bytes  int
	report func(mb int)
}

func (p *progress) Write(b []byte) (int, error) {
	const step = 10_000_000
	if (p.bytes+len(b))/step > p.bytes/step {
		p.report((p.bytes + len(b)) / 1_000_000)
	}
	p.bytes += len(b)
	return len(b), nil
}
