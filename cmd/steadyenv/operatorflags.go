package main

import (
	"context"
	"fmt"
	"math"
	"os/exec"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/run/agent"
	"github.com/steadyenv/steadyenv/operator"
)

// operatorFlags describe what goes with an operator binary. Each command has its own way to name the binary.
type operatorFlags struct {
	// given has the values of the flags that are fields of a command.
	given          operator.Command
	webhooks, rbac []string
	account        string
	noConversion   bool
}

func (f *operatorFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.given.Package, "package", "", "the operator's main package, which is built with the agent, in place of its binary")
	flags.StringArrayVar(&f.given.BuildFlags, "build-flag", nil, "a flag for the go build of --package, such as -tags=x; can be repeated")
	flags.StringToStringVar(&f.given.Hosts, "host", nil, "a stand-in on loopback for what --package dials, as PATTERN=ADDRESS; can be repeated")
	flags.StringArrayVar(&f.webhooks, "webhooks", nil, "a file or directory with the operator's webhook configurations; can be repeated")
	flags.StringSliceVar(&f.given.WebhookPaths, "webhook-paths", nil, "the paths that the operator serves, if it serves only some of the configured webhooks")
	flags.BoolVar(&f.noConversion, "no-conversion", false, "the operator serves no conversion webhook, although a CRD asks for one")
	flags.StringArrayVar(&f.rbac, "rbac", nil, "a file or directory with the operator's roles, to which it is then held; can be repeated")
	flags.StringVar(&f.account, "service-account", "", "the operator's NAMESPACE/NAME, if --rbac has several accounts")
	flags.StringArrayVar(&f.given.Env, "operator-env", nil, "a variable for the operator, as NAME=VALUE, or as NAME to pass on its value; can be repeated")
	flags.StringVar(&f.given.ReadyPath, "ready-path", "/readyz", "the operator's readiness probe, on $(STEADYENV_PROBE_ADDRESS)")
	flags.IntVar(&f.given.WebhookPort, "webhook-port", 0, "the port on which the operator serves webhooks, if no argument can tell it another")
	flags.BoolVar(&f.given.NoProbe, "no-probe", false, "the operator has no readiness probe")
	flags.DurationVar(&f.given.QuietFor, "quiet-for", 0, "how long the operator must be silent to count as idle (default 200ms)")
}

// check finds the mistakes that need no cluster to show.
func (f *operatorFlags) check(binary string) error {
	if binary != "" {
		if f.given.Package != "" || len(f.given.BuildFlags)+len(f.given.Hosts) > 0 {
			return fmt.Errorf("--package, --build-flag and --host are for an operator that steadyenv builds, and not for the binary %s", binary)
		}
		if _, err := exec.LookPath(binary); err != nil {
			return fmt.Errorf("the operator: %w", err)
		}
	}
	if err := agent.Check(f.given.Hosts); err != nil {
		return fmt.Errorf("--host: %w", err)
	}
	for _, variable := range f.given.Env {
		if variable == "" || variable[0] == '=' {
			return fmt.Errorf("--operator-env takes NAME=VALUE or NAME, not %q", variable)
		}
	}
	if namespace, name, _ := strings.Cut(f.account, "/"); f.account != "" && (namespace == "" || name == "" || len(f.rbac) == 0) {
		return fmt.Errorf("--service-account takes NAMESPACE/NAME and needs --rbac, but it is %q with %d of those", f.account, len(f.rbac))
	}
	if port := f.given.WebhookPort; port < 0 || port > math.MaxUint16 {
		return fmt.Errorf("--webhook-port takes a port, not %d", port)
	}
	if f.given.QuietFor < 0 {
		return fmt.Errorf("--quiet-for cannot be negative, as %s is", f.given.QuietFor)
	}
	return nil
}

// withWebhooks has the cluster of a configuration from [serverFlags.config] call the operator.
func (f *operatorFlags) withWebhooks(cfg cluster.Config) cluster.Config {
	cfg.Env.WebhookInstallOptions.Paths, cfg.DeclaredConversion = f.webhooks, !f.noConversion
	return cfg
}

// command applies the operator's roles to the cluster, and returns what runs argv with them.
// With --package, argv has only the arguments.
func (f *operatorFlags) command(ctx context.Context, c *cluster.Cluster, argv []string) (cmd operator.Command, err error) {
	cmd = f.given
	cmd.Args = argv
	if f.given.Package == "" && len(argv) > 0 {
		cmd.Path, cmd.Args = argv[0], argv[1:]
	}
	if len(f.rbac) > 0 {
		namespace, name, _ := strings.Cut(f.account, "/")
		cmd.RESTConfig, err = operator.Bind(ctx, c, operator.RBAC{Paths: f.rbac, ServiceAccount: client.ObjectKey{Namespace: namespace, Name: name}})
	}
	return cmd, err
}
