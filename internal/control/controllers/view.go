package controllers

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/control/conversion"
	"github.com/steadyenv/steadyenv/internal/control/rewind"
)

// view is the custom resources that one run of the controllers works with.
type view struct {
	crds []*crdstate.CRD
	// hidden has the versions that cannot be listed, for want of conversion.
	// One informer that never syncs stops the quota controller for good.
	hidden []schema.GroupVersionResource
	// mayHeal is set if an operator may yet serve the conversion of one of them.
	mayHeal bool
}

func (r *Runner) look(ctx context.Context) (*view, error) {
	crds, err := r.CRDs.List(ctx)
	if err != nil {
		return nil, err
	}
	v := &view{}
	for _, crd := range crds {
		if !crdstate.Established(crd) {
			continue
		}
		v.crds = append(v.crds, crd)
		for _, version := range crd.Spec.Versions {
			resource := schema.GroupVersionResource{Group: crd.Spec.Group, Version: version.Name, Resource: crd.Spec.Names.Plural}
			if version.Served && (conversion.Lacks(crd, version.Name) || !r.isLeftBehind(resource) && crdstate.Unconvertible(ctx, r.Clients, crd, version.Name)) {
				v.mayHeal = v.mayHeal || !conversion.IsOff(crd)
				v.hidden = append(v.hidden, resource)
			}
		}
	}
	return v, nil
}

// isLeftBehind reports whether the controllers are at work on a resource whose cache a Reset has left behind, because the operator
// that converts it is down. A list of it would wait 3 s for that cache, and the controllers can go on as they are.
func (r *Runner) isLeftBehind(resource schema.GroupVersionResource) bool {
	storage, _ := r.cluster.Storage()
	return storage != nil && r.Working() != nil && !slices.Contains(r.view.hidden, resource) &&
		slices.ContainsFunc(storage.Rewinder.Behind(), func(mark rewind.CacheMark) bool { return mark.Resource == resource })
}

func (v *view) equal(other *view) bool {
	return slices.Equal(v.hidden, other.hidden) && slices.EqualFunc(v.crds, other.crds, func(a, b *crdstate.CRD) bool {
		return a.UID == b.UID && a.Generation == b.Generation
	})
}

// visible returns a version of crd that the controllers can use, or "".
func (v *view) visible(crd *crdstate.CRD) string {
	for _, version := range crd.Spec.Versions {
		gvr := schema.GroupVersionResource{Group: crd.Spec.Group, Version: version.Name, Resource: crd.Spec.Names.Plural}
		if version.Served && !slices.Contains(v.hidden, gvr) {
			return version.Name
		}
	}
	return ""
}

// gate stands between the controllers and the API server.
func (v *view) gate(x *tap.Exchange, next tap.Send) (*http.Response, error) {
	if x.Path == "/healthz" {
		// The server is known to be usable, so the answer is made up here. The server's own answer can
		// turn to ok a second later, and the controllers ask only once a second.
		return x.Respond(http.StatusOK, "text/plain", []byte("ok")), nil
	}
	if x.GVR == crdstate.GVR && x.HTTP.URL.Query().Has("sendInitialEvents") {
		// The garbage collector wants only the CRDs' metadata. For a watch that begins with all objects, the server first copies each whole
		// CRD, which delays the controllers' start. After this refusal, which older servers give too, the informer lists them.
		return x.Refuse(apierrors.NewBadRequest("steadyenv asks the controllers to list the CRDs").Status()), nil
	}
	if x.Path != "/apis" || len(v.hidden) == 0 {
		return next()
	}
	x.HTTP.Header.Del("Accept-Encoding")
	resp, err := next()
	if err != nil || !strings.Contains(resp.Header.Get("Content-Type"), "APIGroupDiscoveryList") {
		return resp, err
	}
	defer resp.Body.Close()
	body, err := v.filter(resp.Body)
	if err != nil {
		return nil, fmt.Errorf("filtering discovery: %w", err)
	}
	return x.Respond(resp.StatusCode, resp.Header.Get("Content-Type"), body), nil
}

func (v *view) filter(body io.Reader) ([]byte, error) {
	var list apidiscoveryv2.APIGroupDiscoveryList
	if err := json.NewDecoder(body).Decode(&list); err != nil {
		return nil, err
	}
	for _, group := range list.Items {
		for i, version := range group.Versions {
			group.Versions[i].Resources = slices.DeleteFunc(version.Resources, func(r apidiscoveryv2.APIResourceDiscovery) bool {
				return slices.Contains(v.hidden, schema.GroupVersionResource{Group: group.Name, Version: version.Version, Resource: r.Resource})
			})
		}
	}
	return json.Marshal(list)
}
