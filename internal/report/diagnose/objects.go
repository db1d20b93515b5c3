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
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/yaml"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/purge"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
	"github.com/steadyenv/steadyenv/internal/control/store"
)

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
