// The example operator as a program.
package main

import (
	"errors"
	"flag"
	"log"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	ctrlwebhook "sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/steadyenv/steadyenv/examples/api"
	"github.com/steadyenv/steadyenv/examples/internal/controller"
	"github.com/steadyenv/steadyenv/examples/internal/webhook"
)

func main() {
	opts := ctrl.Options{Scheme: api.Scheme(), Metrics: metricsserver.Options{BindAddress: "0"}}
	var hooks ctrlwebhook.Options
	flag.StringVar(&opts.HealthProbeBindAddress, "health-probe-bind-address", ":8081", "where to answer probes")
	flag.StringVar(&hooks.Host, "webhook-host", "", "where to serve webhooks")
	flag.IntVar(&hooks.Port, "webhook-port", 9443, "the webhooks' port")
	flag.StringVar(&hooks.CertDir, "webhook-cert-path", "", "a directory with tls.crt and tls.key")
	flag.Parse()
	ctrl.SetLogger(zap.New())
	opts.WebhookServer = ctrlwebhook.NewServer(hooks)

	ctx := ctrl.SetupSignalHandler()
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), opts)
	if err == nil {
		err = errors.Join(controller.Setup(ctx, mgr), webhook.Setup(ctx, mgr), mgr.AddReadyzCheck("ping", healthz.Ping))
	}
	if err == nil {
		err = mgr.Start(ctx)
	}
	if err != nil {
		log.Fatal(err)
	}
}
