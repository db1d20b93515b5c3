package inforce

import (
	"context"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/base/catch"
)

// Prover waits for the admission and authorisation of one API server.
type Prover struct {
	*kube.Clients
	// Flags returns all values of one of the server's flags. It is nil for a server that is not ours.
	Flags func(name string) []string
}

// The resources that several packages ask about.
var (
	MutatingWebhooks   = admissionv1.Resource("mutatingwebhookconfigurations")
	ValidatingWebhooks = admissionv1.Resource("validatingwebhookconfigurations")
	Roles              = rbacv1.Resource("roles")
	Quotas             = corev1.Resource("resourcequotas")
)

const (
	mutatingPlugin   = "MutatingAdmissionWebhook"
	validatingPlugin = "ValidatingAdmissionWebhook"
	rbacAuthoriser   = "RBAC"
)

// reader is a part of the API server that reads some resources through informers.
type reader struct {
	plugin    string
	resources []schema.GroupResource
	await     func(Prover, context.Context) error
}

// stages has the readers in the order in which they are awaited. The webhooks come first and one at a time, since an outdated webhook
// could refuse the other probes.
var stages = [][]reader{
	{{mutatingPlugin, []schema.GroupResource{MutatingWebhooks}, Prover.mutatingWebhooks}},
	{{validatingPlugin, []schema.GroupResource{ValidatingWebhooks}, Prover.validatingWebhooks}},
	{
		{rbacAuthoriser, in(rbacv1.GroupName, "roles", "rolebindings", "clusterroles", "clusterrolebindings"), Prover.rbac},
		{"ValidatingAdmissionPolicy", in(admissionv1.GroupName, "validatingadmissionpolicies", "validatingadmissionpolicybindings"), Prover.validatingPolicies},
		{"MutatingAdmissionPolicy", in(admissionv1.GroupName, "mutatingadmissionpolicies", "mutatingadmissionpolicybindings"), Prover.mutatingPolicies},
		{"ResourceQuota", []schema.GroupResource{Quotas}, Prover.quotas},
		{"LimitRanger", in("", "limitranges"), Prover.limitRanges},
		{"Priority", in(schedulingv1.GroupName, "priorityclasses"), Prover.priorityClasses},
	},
}

func in(group string, names ...string) (resources []schema.GroupResource) {
	for _, name := range names {
		resources = append(resources, schema.GroupResource{Group: group, Resource: name})
	}
	return resources
}

// Resources returns those for which [Prover.Await] waits.
func Resources() (all []schema.GroupResource) {
	for _, r := range slices.Concat(stages...) {
		all = append(all, r.resources...)
	}
	return all
}

// Await returns when every write so far to these resources is in force. It
// passes over other resources, and over plugins that are turned off.
func (p Prover) Await(ctx context.Context, resources ...schema.GroupResource) error {
	for _, stage := range stages {
		due := slices.DeleteFunc(slices.Clone(stage), func(r reader) bool {
			return p.turnedOff(r.plugin) || !slices.ContainsFunc(resources, func(resource schema.GroupResource) bool { return slices.Contains(r.resources, resource) })
		})
		err := catch.Each(ctx, -1, due, func(ctx context.Context, r reader) error {
			err := r.await(p, ctx)
			if apierrors.IsForbidden(err) && ctx.Err() == nil {
				return fmt.Errorf("this user needs more rights to confirm that %s has caught up: %w", r.plugin, err)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// CallsValidatingWebhooks reports whether [Prover.Calling] can have an effect.
func (p Prover) CallsValidatingWebhooks() bool { return !p.turnedOff(validatingPlugin) }

func (p Prover) turnedOff(plugin string) bool {
	if p.Flags == nil {
		return false
	}
	if plugin == rbacAuthoriser {
		modes := p.Flags("authorization-mode")
		return len(p.Flags("authorization-config")) == 0 && !slices.Contains(modes, plugin)
	}
	only := p.Flags("admission-control")
	return slices.Contains(p.Flags("disable-admission-plugins"), plugin) || len(only) > 0 && !slices.Contains(only, plugin)
}
