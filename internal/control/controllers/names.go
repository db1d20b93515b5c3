package controllers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/steadyenv/steadyenv/internal/base/poll"
	"github.com/steadyenv/steadyenv/internal/control/workloads"
)

// Common stands for the controllers that most suites want.
const Common = "common"

// kube-controller-manager's names for the controllers that we know.
const (
	garbageCollector = "garbage-collector-controller"
	namespace        = "namespace-controller"
	resourceQuota    = "resourcequota-controller"
	serviceAccount   = "serviceaccount-controller"
	// These take away the finalizers that the API server itself gives to claims, volumes and their attribute classes.
	claimProtection  = "persistentvolumeclaim-protection-controller"
	volumeProtection = "persistentvolume-protection-controller"
	classProtection  = "volumeattributesclass-protection-controller"
)

var shortNames = map[string][]string{
	Common:             {garbageCollector, namespace, resourceQuota, serviceAccount, claimProtection, volumeProtection},
	"garbagecollector": {garbageCollector},
	"namespace":        {namespace},
	"resourcequota":    {resourceQuota},
	"serviceaccount":   {serviceAccount},
}

// Names are the controllers to run, as --controllers takes them.
type Names []string

// Has reports whether a controller runs.
func (n Names) Has(name string) bool {
	return slices.Contains(n, name) || slices.Contains(n, "*") && !slices.Contains(n, "-"+name)
}

// areKnown reports whether all are among the common controllers, or those of a cluster with nodes.
func (n Names) areKnown() bool {
	return !slices.ContainsFunc(n, func(name string) bool {
		return !slices.Contains(shortNames[Common], name) && !slices.Contains(workloads.Controllers, name)
	})
}

// withClassProtection adds the controller that protects volume attribute classes, if the one that protects claims runs.
// A release that does not serve those classes lacks that controller too.
func (r *Runner) withClassProtection(ctx context.Context) Names {
	if !r.Names.Has(claimProtection) || slices.Contains(r.Names, "-"+classProtection) ||
		r.Clients.Get("apis", "storage.k8s.io", "v1", "volumeattributesclasses").Param("limit", "1").Do(ctx).Error() != nil {
		return r.Names
	}
	return append(slices.Clone(r.Names), classProtection)
}

// Resolve expands short names, and has the binary check any that we do not know.
func Resolve(ctx context.Context, binary string, given []string) (Names, error) {
	var names Names
	for _, name := range given {
		name = strings.TrimSpace(name)
		if name == "" || strings.Contains(name, ",") {
			return nil, unknown(ctx, binary, name)
		}
		bare := strings.TrimPrefix(name, "-")
		full, isShort := shortNames[bare]
		if !isShort {
			full = []string{bare}
		}
		for _, controller := range full {
			names = append(names, strings.TrimSuffix(name, bare)+controller)
		}
	}
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(names, "-"+name) })
	if names.areKnown() {
		return names, nil
	}
	// The binary checks the names before it finds that the kubeconfig is missing.
	out, err := run(ctx, binary, "--controllers="+strings.Join(names, ","), "--secure-port=0", "--kubeconfig="+os.DevNull+"/none")
	if match := unknownName.FindStringSubmatch(out); match != nil {
		return nil, unknown(ctx, binary, match[1])
	}
	return names, err
}

var (
	unknownName = regexp.MustCompile(`"([^"\\]*)\\?" is not in the list of known controllers`)
	allNames    = regexp.MustCompile(`(?s)All controllers:(.*?)Disabled-by-default`)
)

func unknown(ctx context.Context, binary, name string) error {
	help, err := run(ctx, binary, "--help")
	valid := "those in the output of " + binary + " --help"
	if match := allNames.FindStringSubmatch(help); match != nil {
		valid = strings.Join(strings.Fields(match[1]), " ")
	}
	return errors.Join(fmt.Errorf("unknown controller %q; valid names are %q (garbagecollector, namespace, resourcequota, serviceaccount) and %s",
		name, Common, valid), err)
}

// run returns a command's output, whatever its exit status.
func run(ctx context.Context, binary string, args ...string) (string, error) {
	ctx, cancel := poll.Within(ctx, time.Minute)
	defer cancel()
	out, err := exec.CommandContext(ctx, binary, args...).CombinedOutput()
	if exit := new(exec.ExitError); errors.As(err, &exit) {
		err = context.Cause(ctx)
	}
	return string(out), err
}
