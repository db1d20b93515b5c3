// Package blueprint has the resolved description of a cluster: what remains of
// a configuration once files have been read and binaries found. It is plain
// data, which can be written as JSON, and nothing changes it after it is made.
package blueprint

import (
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/host/binaries"
)

// Blueprint describes a cluster apart from the addresses and certificates of one run.
type Blueprint struct {
	Name     string
	CRDs     []CRD
	Webhooks Webhooks
	// CRDTimeout and CRDPause are the options of each CRD's installation.
	CRDTimeout, CRDPause time.Duration
	// RemoveCRDs has the CRDs uninstalled from an attached cluster at the end.
	RemoveCRDs bool
	// Servers is empty for an attached cluster.
	Servers Servers
}

// CRD is a definition, and what is to become of its conversion.
type CRD struct {
	Object     *crdstate.CRD
	Origin     string // where it was read, for messages
	Conversion Conversion
}

// Conversion says who converts between a CRD's versions.
type Conversion string

// The values of [Conversion].
const (
	AsWritten   Conversion = "as written"
	ByOperator  Conversion = "by the operator"
	NoConverter Conversion = "none"
)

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
	Scheduler         string // its path, if there are nodes
	// These are the suite's own arguments for the two programs.
	ControllerManagerArgs, SchedulerArgs []string
	// PrivateEtcd keeps other users of the machine out of etcd.
	PrivateEtcd bool
}
