// Package envfill is the one place that writes to a user's envtest.Environment.
// Every other package reads it, or works on a copy of its part.
package envfill

import (
	"bytes"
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

// Filling is what an Env is told. Parts that are not known yet are left empty.
type Filling struct {
	Scheme       *kruntime.Scheme
	CRDs         []*crdstate.CRD
	Webhooks     envtest.WebhookInstallOptions
	ControlPlane *envtest.ControlPlane // nil for an attached cluster
	AttachOutput bool
	Config       *rest.Config
	Kubeconfig   []byte
}

// Fill gives env the values that envtest's own Start would. It can be called again as more is known.
func Fill(env *envtest.Environment, f Filling) {
	env.Scheme, env.CRDs, env.WebhookInstallOptions = f.Scheme, f.CRDs, f.Webhooks
	crds := &env.CRDInstallOptions
	crds.Scheme, crds.CRDs, crds.WebhookOptions = cmp.Or(crds.Scheme, f.Scheme), f.CRDs, f.Webhooks
	if f.ControlPlane != nil {
		env.AttachControlPlaneOutput = env.AttachControlPlaneOutput || f.AttachOutput
		cp := &env.ControlPlane
		// The suite may hold pointers to these two.
		cp.Etcd, cp.KubectlPath = cmp.Or(cp.Etcd, &envtest.Etcd{}), f.ControlPlane.KubectlPath
		*cp.GetAPIServer(), *cp.Etcd = *f.ControlPlane.APIServer, *f.ControlPlane.Etcd
	}
	if f.Config != nil {
		env.Config = rest.CopyConfig(f.Config)
	}
	if len(env.KubeConfig) == 0 {
		env.KubeConfig = bytes.Clone(f.Kubeconfig)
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
