package diagnose

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/purge"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/control/store"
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

// NoOwnDir is the ownDir of a failure that belongs to no test with a directory for artifacts.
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

const (
	// objectsPerKind is how many of the most recently changed objects are saved.
	objectsPerKind = 2000
	// readPerKind is where we stop looking for those.
	readPerKind = 20000
)

// saveObjects writes the objects that have changed since the cluster was ready. A comment marks whatever is left out.
func (e *clusterEvidence) saveObjects(ctx context.Context, file string, hider secrets.Hider) error {
	clients := e.cluster.Clients()
	resources, err := purge.Resources(ctx, clients, e.cluster.CRDs(), false)
	errs := []error{err}
	var out bytes.Buffer
	slices.SortStableFunc(resources, func(a, b schema.GroupVersionResource) int { return savingOrder(a) - savingOrder(b) })
	for _, gvr := range resources {
		if gvr == crdstate.GVR {
			continue // large, and in the project's files
		}
		list, err := clients.Dynamic.Resource(gvr).List(ctx, metav1.ListOptions{Limit: readPerKind})
		if err != nil {
			fmt.Fprintf(&out, "# %s could not be listed: %q\n", gvr.GroupResource(), err)
			continue
		}
		changed := slices.DeleteFunc(list.Items, func(obj unstructured.Unstructured) bool { return revisionOf(&obj) <= e.ready })
		if len(changed) > objectsPerKind || list.GetContinue() != "" {
			slices.SortFunc(changed, func(a, b unstructured.Unstructured) int { return cmp.Compare(revisionOf(&b), revisionOf(&a)) })
			changed = changed[:min(len(changed), objectsPerKind)]
			cut := fmt.Errorf("%s has only the %d newest of the changed %s that were read", filepath.Base(file), len(changed), gvr.GroupResource())
			errs = append(errs, cut)
			fmt.Fprintf(&out, "# %v\n", cut)
		}
		for _, obj := range changed {
			obj.SetManagedFields(nil)
			hider.HideIn(obj.Object, gvr.GroupResource().String() == secrets.Resource)
			text, err := yaml.Marshal(obj.Object)
			errs = append(errs, err)
			fmt.Fprintf(&out, "---\n%s", text)
		}
	}
	return errors.Join(append(errs, os.WriteFile(file, out.Bytes(), 0o600))...)
}

// savingOrder puts the project's own kinds first, and events last.
func savingOrder(gvr schema.GroupVersionResource) int {
	switch {
	case gvr.Resource == "events":
		return 2
	case store.IsBuiltIn(gvr.Group):
		return 1
	}
	return 0
}
