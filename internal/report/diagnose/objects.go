package diagnose

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/yaml"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/purge"
)

const (
	// objectsPerKind is how many of the most recently changed objects are saved.
	objectsPerKind = 2000
	// readPerKind is where we stop looking for those.
	readPerKind = 20000
)

// saveObjects writes the objects that have changed since the cluster was ready. A comment marks whatever is left out.
func (e *clusterEvidence) saveObjects(ctx context.Context, file string) error {
	clients := e.cluster.Clients()
	resources, err := purge.Resources(ctx, clients, e.cluster.CRDs(), false)
	errs := []error{err}
	var out bytes.Buffer
	for _, gvr := range resources {
		if gvr == crdstate.GVR {
			continue // large, and in the project's files
		}
		list, err := clients.Dynamic.Resource(gvr).List(ctx, metav1.ListOptions{Limit: readPerKind})
		if err != nil {
			fmt.Fprintf(&out, "# %s could not be listed: %q\n", gvr.GroupResource(), err)
			continue
		}
		changed := slices.DeleteFunc(list.Items, func(obj unstructured.Unstructured) bool { return !kube.Newer(obj.GetResourceVersion(), e.ready) })
		if len(changed) > objectsPerKind || list.GetContinue() != "" {
			slices.SortFunc(changed, func(a, b unstructured.Unstructured) int {
				order, _ := resourceversion.CompareResourceVersion(b.GetResourceVersion(), a.GetResourceVersion())
				return order
			})
			changed = changed[:min(len(changed), objectsPerKind)]
			cut := fmt.Errorf("%s has only the %d newest of the changed %s that were read", filepath.Base(file), len(changed), gvr.GroupResource())
			errs = append(errs, cut)
			fmt.Fprintf(&out, "# %v\n", cut)
		}
		for _, obj := range changed {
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
