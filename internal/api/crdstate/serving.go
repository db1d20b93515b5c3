package crdstate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/api/retry"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/poll"
)

// Resource returns the CRD's resource in its storage version if that is
// served, because reading that one needs no conversion. Its Version is empty
// if no version is served.
func Resource(crd *CRD) schema.GroupVersionResource {
	gvr := schema.GroupVersionResource{Group: crd.Spec.Group, Resource: crd.Spec.Names.Plural}
	for _, v := range crd.Spec.Versions {
		if v.Served && (v.Storage || gvr.Version == "") {
			gvr.Version = v.Name
		}
	}
	return gvr
}

// Converts reports whether the CRD's conversion goes through a webhook.
func Converts(crd *CRD) bool {
	c := crd.Spec.Conversion
	return c != nil && c.Strategy == apiextensionsv1.WebhookConverter && c.Webhook != nil && c.Webhook.ClientConfig != nil
}

func openWatch(ctx context.Context, c *kube.Clients, crd *CRD, version string) (io.ReadCloser, error) {
	return c.Get("apis", crd.Spec.Group, version, crd.Spec.Names.Plural).
		Param("watch", "true").Param("resourceVersion", "0").Param("fieldSelector", "metadata.name=steadyenv-probe").Stream(ctx)
}

// answers returns a [lag] unless every served version accepts a watch. The
// first request builds a version's storage and cache, and only a watch shows
// that the cache has filled: gets and paged lists bypass it.
func answers(ctx context.Context, c *kube.Clients, crd *CRD) error {
	for _, v := range crd.Spec.Versions {
		if !v.Served {
			continue
		}
		stream, err := openWatch(ctx, c, crd, v.Name)
		switch {
		case err == nil:
			_ = stream.Close()
		case apierrors.IsForbidden(err):
			// A user who may only manage CRDs has to go by discovery.
		case apierrors.IsTooManyRequests(err) && Unconvertible(ctx, c, crd, v.Name):
			// This cache cannot fill before the operator runs.
		case apierrors.IsNotFound(err), apierrors.IsTooManyRequests(err) && strings.Contains(err.Error(), "initializing"):
			return lag(fmt.Sprintf("version %s of %s does not answer yet: %v", v.Name, crd.Name, err))
		default:
			return err
		}
	}
	return nil
}

// Unconvertible reports whether stored objects cannot be read in a version
// because the conversion webhook fails.
func Unconvertible(ctx context.Context, c *kube.Clients, crd *CRD, version string) bool {
	if !Converts(crd) {
		return false
	}
	// A paged list is read from etcd when the cache is not ready.
	err := c.Get("apis", crd.Spec.Group, version, crd.Spec.Names.Plural).Param("limit", "10000").Do(ctx).Error()
	return err != nil && strings.Contains(err.Error(), "conversion webhook")
}

// await repeats check while it reports a [lag], and retries failed requests.
func await(ctx context.Context, what string, check func(context.Context) error) error {
	return retry.Do(ctx, what, func(ctx context.Context) error {
		return poll.While(ctx, func(err error) bool { return errors.As(err, new(lag)) }, check)
	})
}

// AwaitServed waits until CRDs that are already stored are in discovery and
// answer. It asks for the largest first, whose handlers take longest to build.
func AwaitServed(ctx context.Context, c *kube.Clients, crds []*CRD) error {
	sizes := map[*CRD]int{}
	for _, crd := range crds {
		sizes[crd] = crd.Size()
	}
	crds = slices.SortedStableFunc(slices.Values(crds), func(a, b *CRD) int { return sizes[b] - sizes[a] })
	err := catch.Each(ctx, 2*runtime.GOMAXPROCS(0), crds, func(ctx context.Context, crd *CRD) error {
		return await(ctx, "watch "+crd.Name, func(ctx context.Context) error { return answers(ctx, c, crd) })
	})
	if err != nil || len(crds) == 0 {
		return err
	}
	return await(ctx, "discovery", func(ctx context.Context) error { return compareDiscovery(ctx, c, crds, true) })
}

// AwaitUnlisted waits until deleted CRDs have left discovery.
func AwaitUnlisted(ctx context.Context, c *kube.Clients, crds []*CRD) error {
	if len(crds) == 0 {
		return nil
	}
	return await(ctx, "discovery", func(ctx context.Context) error { return compareDiscovery(ctx, c, crds, false) })
}

// Handler is the code in the API server that serves a CRD's objects. The server replaces it when the CRD's spec changes.
type Handler struct{ watch io.ReadCloser }

// CurrentHandler is called before a CRD's spec changes. Only the end of the old
// handler's watches shows that the server has taken up the change. Close the result.
func CurrentHandler(ctx context.Context, c *kube.Clients, crd *CRD) Handler {
	filling, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	var watch io.ReadCloser
	if version := Resource(crd).Version; version != "" {
		// After any other error there is no handler that could be stale.
		_ = poll.While(filling, apierrors.IsTooManyRequests, func(context.Context) (err error) {
			watch, err = openWatch(ctx, c, crd, version)
			return err
		})
	}
	return Handler{cmp.Or[io.ReadCloser](watch, http.NoBody)}
}

// AwaitReplaced waits for the handler's end. That comes a second after the
// server has stopped using it, or later if requests are stuck in it, so the
// wait is bounded.
func (h Handler) AwaitReplaced() {

	defer time.AfterFunc(10*time.Second, h.Close).Stop()
	_, _ = io.Copy(io.Discard, h.watch)
}

// Close lets go of the handler.
func (h Handler) Close() { _ = h.watch.Close() }

// Established reports whether the server has accepted the CRD.
func Established(crd *CRD) bool {
	return apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established)
}
