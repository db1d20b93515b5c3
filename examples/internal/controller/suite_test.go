package controller_test

import (
	"context"
	"errors"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/envtest/komega"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/examples/api"
	"github.com/steadyenv/steadyenv/examples/internal/controller"
	"github.com/steadyenv/steadyenv/examples/internal/webhook"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/framework/ginkgoenv"
	"github.com/steadyenv/steadyenv/operator"
)

func TestController(t *testing.T) {
	if testing.Short() {
		t.Skip("needs kube-apiserver and etcd")
	}
	RegisterFailHandler(Fail)
	RunSpecs(t, "Controller")
}

func setup(ctx context.Context, mgr ctrl.Manager) error {
	return errors.Join(controller.Setup(ctx, mgr), webhook.Setup(ctx, mgr))
}

var (
	c  *cluster.Cluster
	op *operator.Operator
)

var _ = ginkgoenv.Guard()

var _ = BeforeSuite(func() {
	c = framework.Start(GinkgoT(), cluster.Config{
		Env: &envtest.Environment{
			Scheme:                api.Scheme(),
			CRDDirectoryPaths:     []string{"../../config/crd/bases"},
			WebhookInstallOptions: envtest.WebhookInstallOptions{Paths: []string{"../../config/webhook"}},
		},
		Controllers: []string{cluster.CommonControllers},
	})
	op = framework.StartOperator(GinkgoT(), c, operator.Config{Setup: setup})
	komega.SetClient(c.Client())
})
