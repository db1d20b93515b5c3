package kube

import (
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// discoveryLimit bounds the requests of a mapper, whose methods take no context.
const discoveryLimit = 30 * time.Second

// NewMapper returns a REST mapper that discovers kinds as they are needed.
func NewMapper(cfg *rest.Config, hc *http.Client) (meta.RESTMapper, error) {
	return apiutil.NewDynamicRESTMapper(cfg, &http.Client{Transport: hc.Transport, Timeout: discoveryLimit})
}
