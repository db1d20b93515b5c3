package project

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/control/webhooks"
)

const admissionPath = "/apis/admissionregistration.k8s.io/v1/"

// keepWebhookAddresses answers a program's writes to the install's webhook configurations and converting CRDs with the object
// as it is. A program that makes its own certificate writes its Service and CA there, and the API server could not reach those.
func (in *install) keepWebhookAddresses(next http.RoundTripper) http.RoundTripper {
	kept := sets.New[string]()
	for _, crd := range those(in.crds, converts) {
		kept.Insert("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/" + crd.Name)
	}
	for _, o := range those(in.objects, isWebhookConfiguration) {
		kept.Insert(admissionPath + strings.ToLower(o.GetKind()) + "s/" + o.GetName())
	}
	return kube.Around(next, func(req *http.Request) (*http.Response, error) {
		if (req.Method == http.MethodPut || req.Method == http.MethodPatch) && kept.Has(req.URL.Path) {
			if req.Body != nil {
				defer req.Body.Close()
			}
			req = req.Clone(req.Context())
			req.Method, req.Body, req.GetBody, req.ContentLength, req.URL.RawQuery = http.MethodGet, nil, nil, 0, ""
		}
		return next.RoundTrip(req)
	})
}

// pointWebhooks returns what has the webhooks that a program configures by itself call the cluster's webhook address.
func pointWebhooks(to webhooks.Address) func(http.RoundTripper) http.RoundTripper {
	return func(next http.RoundTripper) http.RoundTripper {
		return kube.Around(next, func(req *http.Request) (*http.Response, error) {
			if req.Body == nil || req.Method == http.MethodGet || !strings.HasPrefix(req.URL.Path, admissionPath) {
				return next.RoundTrip(req)
			}
			body, err := io.ReadAll(req.Body)
			if err := errors.Join(err, req.Body.Close()); err != nil {
				return nil, err
			}
			req = req.Clone(req.Context())
			if configuration := codec.Fields(body); configuration["webhooks"] != nil {
				point(configuration, to, webhooks.AnyPath)
				if body, _ = json.Marshal(configuration); req.Method != http.MethodPatch { // what was decoded can be encoded
					req.Header.Set("Content-Type", runtime.ContentTypeJSON)
				}
			}
			req.Body, req.GetBody, req.ContentLength = io.NopCloser(bytes.NewReader(body)), nil, int64(len(body))
			return next.RoundTrip(req)
		})
	}
}

// followSecrets returns what writes a Secret that a program has stored into the volumes of its pod in dir, as a kubelet would a little later.
func followSecrets(pod *corev1.Pod, dir string) func(http.RoundTripper) http.RoundTripper {
	return func(next http.RoundTripper) http.RoundTripper {
		return kube.Around(next, func(req *http.Request) (*http.Response, error) {
			if req.Method == http.MethodGet || req.URL.Query().Has("dryRun") || !strings.HasPrefix(req.URL.Path, "/api/v1/namespaces/"+pod.Namespace+"/secrets") {
				return next.RoundTrip(req)
			}
			req = req.Clone(req.Context())
			req.Header.Del("Accept-Encoding")
			resp, err := next.RoundTrip(req)
			if err != nil {
				return nil, err
			}
			body, err := io.ReadAll(resp.Body)
			err, resp.Body = cmp.Or(err, resp.Body.Close()), io.NopCloser(bytes.NewReader(body))
			var secret corev1.Secret
			if codec.Into(body, &secret) != nil || secret.Kind != "Secret" {
				return resp, err
			}
			for _, v := range pod.Spec.Volumes {
				if v.Secret != nil && v.Secret.SecretName == secret.Name {
					err = cmp.Or(err, writeFiles(dir, "volumes/"+v.Name, selected(secret.Data, v.Secret.Items)))
				}
			}
			return resp, err
		})
	}
}
