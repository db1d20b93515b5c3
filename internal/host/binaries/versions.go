package binaries

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
	"k8s.io/apimachinery/pkg/util/version"
)

// oldest is the oldest Kubernetes that steadyenv supports.
var oldest = version.MajorMinor(1, 30)

var preRelease = regexp.MustCompile(`-(alpha|beta|rc)\.\d+`)

// parseVersion reads "1.34", "v1.34.1" or "1.35.0-alpha.3".
func parseVersion(text string) (*version.Version, error) {
	if preRelease.MatchString(text) {
		return version.ParseSemantic(text)
	}
	return version.ParseGeneric(text)
}

// satisfies reports whether have is the version, or of the minor version, wanted.
func satisfies(have, want *version.Version) bool {
	if want == nil {
		return true
	}
	n := len(want.Components())
	return len(have.Components()) >= n && slices.Equal(have.Components()[:n], want.Components()) && (n == 2 || have.PreRelease() == want.PreRelease())
}

// newestFirst orders versions for sorting, with a release before its pre-releases.
func newestFirst(a, b *version.Version) int {
	return cmp.Or(slices.Compare(b.Components(), a.Components()), strings.Compare(cmp.Or(b.PreRelease(), "z"), cmp.Or(a.PreRelease(), "z")))
}

// unstamped reports whether a binary was built without being told its version.
func unstamped(v *version.Version) bool { return v.Major() == 0 }

// CheckSupported refuses a Kubernetes version that is older than steadyenv supports.
func CheckSupported(kubernetes string) error {
	if v, err := version.ParseGeneric(kubernetes); err == nil && !unstamped(v) && v.LessThan(oldest) {
		return fmt.Errorf("steadyenv needs Kubernetes %s or later, and this is %s; `steadyenv install` gets a newer one", oldest, v)
	}
	return nil
}

// impliedVersion returns the minor version that goes with the project's k8s.io/api, or nil.
func impliedVersion() *version.Version {
	for _, root := range projectRoots() {
		text, _ := os.ReadFile(filepath.Join(root, "go.mod")) // without one, nothing is implied
		file, err := modfile.ParseLax("go.mod", text, nil)
		if err != nil {
			continue // the go command reports a broken one
		}
		for _, required := range file.Require {
			if v, err := version.ParseGeneric(required.Mod.Version); err == nil && required.Mod.Path == "k8s.io/api" && v.Minor() > 0 {
				return version.MajorMinor(1, v.Minor())
			}
		}
	}
	return nil
}

// EtcdAdvice says what is wrong with an etcd version for a Kubernetes version, or returns "".
func EtcdAdvice(etcd, kubernetes string) string {
	v, err := version.ParseGeneric(etcd)
	if err != nil || v.AtLeast(version.MustParseGeneric("3.5.13")) || v.Minor() == 4 && v.Patch() >= 31 {
		return ""
	}
	// Kubernetes 1.30 does not yet ask etcd for the progress of its watches.
	if k, err := version.ParseGeneric(kubernetes); err == nil && v.Minor() == 5 && satisfies(k, oldest) {
		return ""
	}
	return fmt.Sprintf("etcd %s is too old for the API server's watches: streaming lists hang, so informers may never sync. "+
		"Use etcd 3.5.13 or later: name it in TEST_ASSET_ETCD, or run `steadyenv install`", etcd)
}
