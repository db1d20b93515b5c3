package diagnose

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/steadyenv/steadyenv/internal/child"
	"github.com/steadyenv/steadyenv/internal/crdstate"
	"github.com/steadyenv/steadyenv/internal/kube"
	"github.com/steadyenv/steadyenv/internal/purge"
	"github.com/steadyenv/steadyenv/internal/settings"
	"github.com/steadyenv/steadyenv/internal/site"
)

const (
	logBytes       = 16 << 20 // the end of each log
	objectsPerKind = 2000
)

func (c *Case) save(ctx context.Context, sites []*site.Site, witnesses []*Witness) (string, error) {
	s, _ := settings.Read() // a start has reported bad values
	base := s.Artifacts
	if base == "" {
		base = cmp.Or(c.OwnDir(), os.TempDir())
	}
	base, err := filepath.Abs(base)
	if err == nil {
		err = os.MkdirAll(base, 0o777)
	}
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(base, "steadyenv-failed-"+kube.Slug(cmp.Or(c.Test, "suite"), 80)+"-")
	if err != nil {
		return "", err
	}
	var errs []error
	for i, s := range sites {
		name := filepath.Join(dir, kube.Slug(s.Name, 80))
		if _, err := os.Stat(name); err == nil {
			name = fmt.Sprintf("%s-%d", name, i+1)
		}
		errs = append(errs, os.Mkdir(name, 0o700), saveLogs(s, name))
		if s.Died() == nil {
			errs = append(errs, saveObjects(ctx, s, filepath.Join(name, "objects.yaml")))
		}
	}
	for i, w := range witnesses {
		if w.File != "" {
			errs = append(errs, os.WriteFile(filepath.Join(dir, fmt.Sprintf("%d-%s", i+1, w.File)), []byte(w.Text()), 0o600))
		}
	}
	return dir, errors.Join(errs...)
}

func saveLogs(s *site.Site, dir string) error {
	files, err := os.ReadDir(s.LogDir)
	errs := []error{err}
	for _, file := range files {
		text, err := child.ReadTail(filepath.Join(s.LogDir, file.Name()), 0, logBytes)
		errs = append(errs, err, os.WriteFile(filepath.Join(dir, file.Name()), text, 0o600))
	}
	return errors.Join(errs...)
}

// saveObjects writes the objects that have changed since the cluster was ready.
func saveObjects(ctx context.Context, s *site.Site, file string) error {
	resources, err := purge.Resources(ctx, s.Clients, s.CRDs, false)
	errs := []error{err}
	var out bytes.Buffer
	for _, gvr := range resources {
		if gvr == crdstate.GVR {
			continue // large, and in the project's files
		}
		list, err := s.Clients.Dynamic.Resource(gvr).List(ctx, metav1.ListOptions{Limit: objectsPerKind})
		if err != nil {
			fmt.Fprintf(&out, "# %s could not be listed: %q\n", gvr.GroupResource(), err)
			continue
		}
		for _, obj := range list.Items {
			if compareVersions(obj.GetResourceVersion(), s.StartVersion) <= 0 {
				continue
			}
			obj.SetManagedFields(nil)
			if gvr.Group == "" && gvr.Resource == "secrets" {
				redact(&obj)
			}
			text, err := yaml.Marshal(obj.Object)
			errs = append(errs, err)
			fmt.Fprintf(&out, "---\n%s", text)
		}
	}
	return errors.Join(append(errs, os.WriteFile(file, out.Bytes(), 0o600))...)
}

// redact keeps a Secret's keys. Tools such as kubectl copy its values into annotations.
func redact(secret *unstructured.Unstructured) {
	for _, path := range [][]string{{"data"}, {"metadata", "annotations"}} {
		field, _, _ := unstructured.NestedFieldNoCopy(secret.Object, path...)
		values, _ := field.(map[string]any)
		for key := range values {
			values[key] = "removed"
		}
	}
}

// compareVersions orders resource versions, which are decimal numbers.
func compareVersions(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }
