// Package envfill is the one place that writes to a user's envtest.Environment.
// Every other package reads it, or works on a copy of its part.
package envfill

import (
	"cmp"
	"errors"
	"runtime"
	"sync"
	"weak"

	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
)

// These functions give an Env the values that envtest's own Start would, as they become known.

// Scheme gives the Env its scheme.
func Scheme(env *envtest.Environment, scheme *kruntime.Scheme) {
	env.Scheme, env.CRDInstallOptions.Scheme = scheme, cmp.Or(env.CRDInstallOptions.Scheme, scheme)
}

// CRDs gives the Env its CRDs, pointed at this run's address.
func CRDs(env *envtest.Environment, crds []*crdstate.CRD) {
	env.CRDs, env.CRDInstallOptions.CRDs = crds, crds
}

// Webhooks gives the Env its webhooks, pointed at this run's address.
func Webhooks(env *envtest.Environment, webhooks envtest.WebhookInstallOptions) {
	env.WebhookInstallOptions, env.CRDInstallOptions.WebhookOptions = webhooks, webhooks
}

// ControlPlane gives the Env its servers' addresses and files.
func ControlPlane(env *envtest.Environment, from *envtest.ControlPlane, attachOutput bool) {
	env.AttachControlPlaneOutput = env.AttachControlPlaneOutput || attachOutput
	cp := &env.ControlPlane
	// The suite may hold pointers to these two.
	cp.Etcd, cp.KubectlPath = cmp.Or(cp.Etcd, &envtest.Etcd{}), from.KubectlPath
	*cp.GetAPIServer(), *cp.Etcd = *from.APIServer, *from.Etcd
}

// Config gives the Env the admin's credentials.
func Config(env *envtest.Environment, config *rest.Config, kubeconfig []byte) {
	env.Config = config
	if len(env.KubeConfig) == 0 {
		env.KubeConfig = kubeconfig
	}
}

var claimed sync.Map // of weak.Pointer[envtest.Environment]

// Claim fails if the Env has been claimed before.
func Claim(env *envtest.Environment) error {
	key := weak.Make(env)
	if _, used := claimed.LoadOrStore(key, true); used {
		return errors.New("this envtest.Environment has been used already; one Env makes one cluster")
	}
	runtime.AddCleanup(env, func(key weak.Pointer[envtest.Environment]) { claimed.Delete(key) }, key)
	return nil
}
