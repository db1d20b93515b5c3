package binaries

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/yaml"

	"github.com/steadyenv/steadyenv/internal/base/poll"
)

const (
	downloadLimit = 15 * time.Minute
	// downloadFile is the name of a download in the staging directory, until its checksum has been checked.
	downloadFile = "download"
)

// downloadEnvtest unpacks the best fitting envtest release into a directory, and returns its version.
func (f *Finder) downloadEnvtest(ctx context.Context, dir string) (*version.Version, error) {
	ctx, cancel := poll.ByDefault(ctx, downloadLimit)
	defer cancel()
	r, err := f.chooseRelease(ctx)
	if err != nil {
		return nil, err
	}
	archive := filepath.Join(dir, downloadFile)
	if err := getChecked(ctx, r.link, archive, sha512.New(), r.sum); err != nil {
		return nil, err
	}
	if err := unpack(archive, dir); err != nil {
		return nil, fmt.Errorf("unpacking %s: %w", r.link, err)
	}
	return r.version, nil
}

// envtestRelease is an archive in the index.
type envtestRelease struct {
	version   *version.Version
	link, sum string
}

// chooseRelease takes a pre-release only if it was asked for by name.
func (f *Finder) chooseRelease(ctx context.Context) (envtestRelease, error) {
	indexURL := cmp.Or(f.env.DownloadBinaryAssetsIndexURL, f.settings.EnvtestIndexURL, envtest.DefaultBinaryAssetsIndexURL)
	text, err := get(ctx, indexURL)
	if err != nil {
		return envtestRelease{}, err
	}
	var index struct {
		Releases map[string]map[string]struct{ Hash, SelfLink string }
	}
	if err := yaml.Unmarshal(text, &index); err != nil {
		return envtestRelease{}, fmt.Errorf("reading %s: %w", indexURL, err)
	}
	var releases []envtestRelease
	for name, archives := range index.Releases {
		v, err := version.ParseSemantic(name)
		archive, built := archives["envtest-"+name+"-"+platform+".tar.gz"]
		if err == nil && built && v.AtLeast(oldest) && (v.PreRelease() == "" || f.want != nil && f.want.PreRelease() != "") {
			releases = append(releases, envtestRelease{v, archive.SelfLink, archive.Hash})
		}
	}
	slices.SortFunc(releases, func(a, b envtestRelease) int { return newestFirst(a.version, b.version) })
	for _, want := range []*version.Version{cmp.Or(f.want, f.implied), f.want} {
		if i := slices.IndexFunc(releases, func(r envtestRelease) bool { return satisfies(r.version, want) }); i >= 0 {
			return releases[i], nil
		}
	}
	var offered []string
	for _, r := range releases {
		offered = append(offered, r.version.String())
	}
	return envtestRelease{}, fmt.Errorf("%s has no fitting release for %s; it has %s", indexURL, platform, cmp.Or(strings.Join(offered, ", "), "none"))
}

// downloadCompanion fetches a binary from the Kubernetes release into a directory.
func (f *Finder) downloadCompanion(ctx context.Context, name string, v *version.Version, goos, dir string) error {
	if goos != "linux" {
		return fmt.Errorf("the Kubernetes project publishes no %s for %s", name, goos)
	}
	if err := f.noDownload(); err != nil {
		return err
	}
	ctx, cancel := poll.ByDefault(ctx, downloadLimit)
	defer cancel()
	link := fmt.Sprintf("%s/v%s/bin/%s/%s/%s", strings.TrimSuffix(f.settings.ReleaseURL, "/"), v, goos, runtime.GOARCH, name)
	sum, err := get(ctx, link+".sha256")
	if err != nil {
		return err
	}
	digest, _, _ := strings.Cut(strings.TrimSpace(string(sum)), " ")
	file := filepath.Join(dir, downloadFile)
	if err := getChecked(ctx, link, file, sha256.New(), digest); err != nil {
		return err
	}
	return os.Rename(file, executable(dir, name))
}

// unpack writes the archive's regular files into dir, by their base names only.
func unpack(archive, dir string) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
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
		if err := save(executable(dir, name), files); err != nil {
			return err
		}
	}
}
