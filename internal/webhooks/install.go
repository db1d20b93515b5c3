package webhooks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/failure"
	"github.com/steadyenv/steadyenv/internal/kube"
	"github.com/steadyenv/steadyenv/internal/manifest"
	"github.com/steadyenv/steadyenv/internal/ports"
	"github.com/steadyenv/steadyenv/internal/retry"
	"github.com/steadyenv/steadyenv/internal/settle"
)

// ConversionPath is where controller-runtime serves conversion.
const ConversionPath = "/convert"

// Address is where a cluster's webhooks are served.
type Address struct {
	Listen  string // host:port to bind
	Public  string // host:port that the API server calls
	CertDir string
	CA      []byte
}

// ConversionURL is what convertible CRDs point at.
func (a Address) ConversionURL() string { return "https://" + a.Public + ConversionPath }

// Load adds the configurations in o's paths to o, and replaces those already
// there by copies: suites share them between clusters.
func Load(o *envtest.WebhookInstallOptions) error {
	o.MutatingWebhooks, o.ValidatingWebhooks = copies(o.MutatingWebhooks), copies(o.ValidatingWebhooks)
	for _, path := range o.Paths {
		err := manifest.Walk(path, func(object manifest.Object) error {
			switch object.Kind {
			case "MutatingWebhookConfiguration":
				return decodeInto(object, &o.MutatingWebhooks)
			case "ValidatingWebhookConfiguration":
				return decodeInto(object, &o.ValidatingWebhooks)
			}
			return nil
		})
		if err != nil && (!o.IgnoreErrorIfPathMissing || !errors.Is(err, fs.ErrNotExist)) {
			return fmt.Errorf("webhook path %s: %w", path, err)
		}
	}
	return nil
}

func copies[T interface{ DeepCopy() T }](in []T) (out []T) {
	for _, item := range in {
		out = append(out, item.DeepCopy())
	}
	return out
}

func decodeInto[T any](object manifest.Object, list *[]*T) error {
	if want := admissionv1.SchemeGroupVersion.String(); object.APIVersion != want {
		return fmt.Errorf("a %s has apiVersion %q; only %s is served", object.Kind, object.APIVersion, want)
	}
	config := new(T)
	*list = append(*list, config)
	return object.Into(config)
}

// Prepare gives loaded options an address and a certificate, and points their
// configurations at them, as envtest does.
func Prepare(o *envtest.WebhookInstallOptions, reserved *ports.Set, dir string) (Address, error) {
	o.LocalServingHost = cmp.Or(o.LocalServingHost, ports.Loopback)
	var err error
	if o.LocalServingPort == 0 {
		if o.LocalServingPort, err = reserved.Reserve(); err != nil {
			return Address{}, err
		}
	}
	paths, userDir := o.Paths, o.LocalServingCertDir
	o.Paths = nil
	err = o.PrepWithoutInstalling()
	o.Paths = paths
	if made := o.LocalServingCertDir; made != userDir {
		// In our directory the certificate is swept if the process is killed.
		o.LocalServingCertDir = filepath.Join(dir, "webhook-certs")
		err = errors.Join(err, os.Rename(made, o.LocalServingCertDir), os.RemoveAll(made))
	}
	port := strconv.Itoa(o.LocalServingPort)
	return Address{
		Listen:  net.JoinHostPort(o.LocalServingHost, port),
		Public:  net.JoinHostPort(cmp.Or(o.LocalServingHostExternalName, o.LocalServingHost), port),
		CertDir: o.LocalServingCertDir, CA: o.LocalServingCAData,
	}, err
}

// Install stores the configurations, and returns when they are enforced.
func Install(ctx context.Context, c *kube.Clients, o *envtest.WebhookInstallOptions) error {
	api := c.AdmissionregistrationV1()
	return failure.Parallel(ctx,
		func(ctx context.Context) error {
			return install(ctx, c, api.MutatingWebhookConfigurations(), o.MutatingWebhooks, settle.Mutating)
		},
		func(ctx context.Context) error {
			return install(ctx, c, api.ValidatingWebhookConfigurations(), o.ValidatingWebhooks, settle.Validating)
		})
}

type configAPI[T any] interface {
	settle.API[T]
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Update(context.Context, T, metav1.UpdateOptions) (T, error)
}

func install[T metav1.Object](ctx context.Context, c *kube.Clients, api configAPI[T], configs []T, enforced func(context.Context, *kube.Clients) error) error {
	if len(configs) == 0 {
		return nil
	}
	for i, config := range configs {
		err := new(retry.Retrier).Do(ctx, "webhook configuration "+config.GetName(), func(ctx context.Context) error {
			stored, err := api.Get(ctx, config.GetName(), metav1.GetOptions{})
			config.SetUID("")
			config.SetResourceVersion("")
			if apierrors.IsNotFound(err) {
				stored, err = api.Create(ctx, config, metav1.CreateOptions{})
			} else if err == nil {
				config.SetResourceVersion(stored.GetResourceVersion())
				stored, err = api.Update(ctx, config, metav1.UpdateOptions{})
			}
			if err == nil {
				configs[i] = stored
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return enforced(ctx, c)
}

// Uninstall deletes the configurations that Install stored. On a cluster that
// lives on they would call an address that is gone.
func Uninstall(ctx context.Context, c *kube.Clients, o *envtest.WebhookInstallOptions) error {
	api := c.AdmissionregistrationV1()
	return errors.Join(
		uninstall(ctx, api.MutatingWebhookConfigurations(), o.MutatingWebhooks),
		uninstall(ctx, api.ValidatingWebhookConfigurations(), o.ValidatingWebhooks))
}

func uninstall[T metav1.Object](ctx context.Context, api settle.API[T], configs []T) error {
	var errs []error
	for _, config := range configs {
		if config.GetUID() != "" {
			errs = append(errs, client.IgnoreNotFound(api.Delete(ctx, config.GetName(), metav1.DeleteOptions{})))
		}
	}
	return errors.Join(errs...)
}
