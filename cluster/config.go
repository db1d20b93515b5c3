package cluster

import (
	kruntime "k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/crdinstall"
)

// CommonControllers stands in [Config.Controllers] for the garbage collector, the namespace, resource quota
// and service account controllers, and those that let deleted claims, volumes and their attribute classes go.
const CommonControllers = "common"

// Config describes a cluster. Its zero value is an empty control plane.
type Config struct {
	// Name appears in logs, errors and the kubeconfig. It is "cluster" by
	// default, and numbered in [StartAll].
	Name string
	// Env gives flags, CRD paths and webhooks. It is optional, must not have
	// been started, makes one cluster only, and is filled in as envtest does.
	Env *envtest.Environment
	// Scheme is for clients and operators; Env's by default. Env's scheme
	// decides which CRDs get the conversion webhook, and defaults to this one.
	Scheme *kruntime.Scheme
	// CRDs are installed beside those of Env, and treated alike.
	CRDs []crdinstall.Source
	// DeclaredConversion also gives the conversion webhook to each CRD that has several
	// versions and asks for one. It is for an operator binary, whose types are not in the scheme.
	DeclaredConversion bool
	// Install has the time-out for each CRD, and the pause between two.
	Install crdinstall.Options
	// Controllers has kube-controller-manager's names of the controllers to
	// run, or [CommonControllers]. An attached cluster has its own.
	Controllers []string
	// Nodes is the number of simulated nodes. With any, the real scheduler and
	// workload controllers run too, besides the common ones, so that Deployments
	// roll out and Jobs run. See [Cluster.Kubelet]. An attached cluster has its own.
	Nodes int
	// ControllerManagerArgs and SchedulerArgs are further arguments of those two programs, such as
	// "--config=scheduler.yaml". Both get the API server's feature gates without being told.
	ControllerManagerArgs, SchedulerArgs []string
	// KubernetesVersion chooses the binaries: "1.36" or "1.36.2". By default it is
	// whatever the project has installed, or else the version that its k8s.io/api implies.
	KubernetesVersion string
}
