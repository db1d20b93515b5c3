// Package blueprint has the resolved description of a cluster: what remains of a configuration
// once files have been read and binaries found. Nothing changes it after it is made.
package blueprint

import (
	"context"
	"runtime"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/schemas"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/settings"
	"github.com/steadyenv/steadyenv/internal/host/binaries"
)

// Blueprint describes a cluster apart from the addresses and certificates of one run.
type Blueprint struct {
	Name     string
	Settings settings.Settings
	// Env is read for flags and addresses. Only package envfill writes to it.
	Env *envtest.Environment
	// PackedCRDs may have packed schemas, which is enough to tell what a kept cluster lacks.
	// WholeCRDs returns the same CRDs with their schemas, which its first call decodes.
	PackedCRDs CRDs
	WholeCRDs  func() (CRDs, error)
	Webhooks   Webhooks
	// Install has the options for installing and removing CRDs.
	Install crdinstall.Options
	// Existing is the cluster to attach to, or nil.
	Existing *rest.Config
	Servers  Servers
}

// CRDs are definitions whose conversion has been decided, in the order of their installation.
type CRDs []crdinstall.CRD

// Objects returns the definitions alone.
func (crds CRDs) Objects() (objects []*crdstate.CRD) {
	for _, crd := range crds {
		objects = append(objects, crd.Object)
	}
	return objects
}

// Unpack returns the CRDs with their schemas decoded. It leaves a core to the start that goes on beside it.
func (crds CRDs) Unpack() (CRDs, error) {
	return catch.Map(context.Background(), max(1, runtime.GOMAXPROCS(0)-1), crds, func(_ context.Context, crd crdinstall.CRD) (_ crdinstall.CRD, err error) {
		crd.Object, err = schemas.Unpack(crd.Object)
		return crd, err
	})
}

// Only returns those whose name keep accepts.
func (crds CRDs) Only(keep func(name string) bool) CRDs {
	return slices.DeleteFunc(slices.Clone(crds), func(crd crdinstall.CRD) bool { return !keep(crd.Object.Name) })
}

// Webhooks are the suite's own configurations, as their manifests have them.
type Webhooks struct {
	Mutating   []*admissionv1.MutatingWebhookConfiguration
	Validating []*admissionv1.ValidatingWebhookConfiguration
	Timeout    time.Duration
}

// Has reports whether one of the configurations has the name.
func (w Webhooks) Has(name string) bool {
	return slices.ContainsFunc(w.Mutating, func(c *admissionv1.MutatingWebhookConfiguration) bool { return c.Name == name }) ||
		slices.ContainsFunc(w.Validating, func(c *admissionv1.ValidatingWebhookConfiguration) bool { return c.Name == name })
}

// Servers describes the processes of a cluster of our own.
type Servers struct {
	Binaries          binaries.Set
	ControllerManager string   // its path, if any controller runs
	Controllers       []string // as --controllers takes them
	Nodes             int
	Scheduler         string // its path, or "" if the nodes take every pod without it
	// These are the suite's own arguments for the two programs.
	ControllerManagerArgs, SchedulerArgs []string
}
