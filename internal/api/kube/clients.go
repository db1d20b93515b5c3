// Package kube has the API clients and kubeconfigs that the other packages share.
package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/steadyenv/steadyenv/internal/base/logs"
)

// Clients reach one server, unthrottled, over connections of their own. They
// need no scheme, so a user's is never consulted or changed.
type Clients struct {
	kubernetes.Interface
	CRDs     apiextensionsv1.ApiextensionsV1Interface
	Metadata metadata.Interface
	Dynamic  dynamic.Interface
	HTTP     *http.Client
	// Close closes the clients' connections.
	Close func()

	config *rest.Config
}

// NewClients returns clients for cfg. Close them after use.
func NewClients(cfg *rest.Config) (*Clients, error) {
	cfg, closeAll := OwnConnections(cfg)
	cfg.QPS, cfg.RateLimiter, cfg.Timeout = -1, nil, 0
	cfg.DisableCompression = true
	cfg.UserAgent = cmp.Or(cfg.UserAgent, "steadyenv")
	cfg.WarningHandler, cfg.WarningHandlerWithContext = rest.NoWarnings{}, nil
	cfg.ContentConfig = rest.ContentConfig{}
	hc, err := rest.HTTPClientFor(cfg)
	if err != nil {
		return nil, err
	}
	c := &Clients{HTTP: hc, config: rest.CopyConfig(cfg), Close: closeAll}
	if c.Metadata, err = metadata.NewForConfigAndClient(cfg, hc); err != nil {
		return nil, err
	}
	if c.Dynamic, err = dynamic.NewForConfigAndClient(cfg, hc); err != nil {
		return nil, err
	}
	if c.Interface, err = kubernetes.NewForConfigAndClient(cfg, hc); err != nil {
		return nil, err
	}
	// Large CRDs take a fraction of the server's time as protobuf.
	cfg.ContentType = runtime.ContentTypeProtobuf
	cfg.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	if c.CRDs, err = apiextensionsv1.NewForConfigAndClient(cfg, hc); err != nil {
		return nil, err
	}
	return c, nil
}

// Get begins a JSON request that client-go will not retry on its own.
func (c *Clients) Get(path ...string) *rest.Request {
	return c.Discovery().RESTClient().Get().AbsPath(path...).SetHeader("Accept", runtime.ContentTypeJSON).MaxRetries(0)
}

// PreferredResources returns the server's resources in their preferred versions, each with its Group and Version set.
// It passes over the groups of aggregated servers that are down.
func (c *Clients) PreferredResources(ctx context.Context) (resources []metav1.APIResource, err error) {
	// client-go's discovery takes no context, so the transport adds it.
	within := func(req *http.Request) (*http.Response, error) {
		return c.HTTP.Transport.RoundTrip(req.WithContext(ctx))
	}
	api, err := discovery.NewDiscoveryClientForConfigAndClient(c.config, &http.Client{Transport: RoundTripperFunc(within)})
	if err != nil {
		return nil, err
	}
	lists, err := api.ServerPreferredResources()
	if discovery.IsGroupDiscoveryFailedError(err) && ctx.Err() == nil {
		logs.Info(ctx, "passing over unavailable API groups", "error", err.Error())
	} else if err != nil {
		return nil, fmt.Errorf("discovering the kinds: %w", err)
	}
	for _, list := range lists {
		gv, _ := schema.ParseGroupVersion(list.GroupVersion) // the server has written it
		for _, r := range list.APIResources {
			r.Group, r.Version = gv.Group, gv.Version
			resources = append(resources, r)
		}
	}
	return resources, nil
}

// OwnConnections returns a copy of cfg whose connections closeAll closes.
func OwnConnections(cfg *rest.Config) (_ *rest.Config, closeAll func()) {
	cfg = rest.CopyConfig(cfg)
	dial := cfg.Dial
	if dial == nil {
		dial = (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext
	}
	dialer := connrotation.NewDialer(dial)
	cfg.Dial = dialer.DialContext
	// client-go would cache a transport for each dialer for ever. It caches none that has a proxy function, so the config gets the
	// default function explicitly.
	if cfg.Proxy == nil {
		cfg.Proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	// client-go would also watch certificate files for ever, so they are read now. An error comes again on first use.
	_ = rest.LoadTLSFiles(cfg)
	return cfg, dialer.CloseAll
}

// CleanupContext returns a context for undoing things, which lives on for a
// while when ctx has ended.
func CleanupContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), 15*time.Second)
}

// RoundTripperFunc adapts a function to [http.RoundTripper].
type RoundTripperFunc func(*http.Request) (*http.Response, error)

// RoundTrip calls f.
func (f RoundTripperFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// Version returns the server's version, such as v1.34.3.
func (c *Clients) Version(ctx context.Context) (string, error) {
	body, err := c.Get("version").DoRaw(ctx)
	if err != nil {
		return "", err
	}
	var info version.Info
	err = json.Unmarshal(body, &info)
	return info.GitVersion, err
}

// Around returns a round tripper that calls roundTrip, and through which client-go can still find next.
func Around(next http.RoundTripper, roundTrip RoundTripperFunc) http.RoundTripper {
	return around{roundTrip, next}
}

type around struct {
	RoundTripperFunc
	next http.RoundTripper
}

func (a around) WrappedRoundTripper() http.RoundTripper { return a.next }

// discoveryLimit bounds the requests of a mapper, whose methods take no context.
const discoveryLimit = 30 * time.Second

// NewMapper returns a REST mapper that discovers kinds as they are needed.
func NewMapper(cfg *rest.Config, hc *http.Client) (meta.RESTMapper, error) {
	return apiutil.NewDynamicRESTMapper(cfg, &http.Client{Transport: hc.Transport, Timeout: discoveryLimit})
}
