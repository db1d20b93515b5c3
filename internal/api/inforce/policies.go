package inforce

import (
	"context"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
)

// validatingPolicies waits for validating admission policies and their bindings.
func (p Prover) validatingPolicies(ctx context.Context) error {
	return p.policies(ctx, "Validating", map[string]any{"validations": []admissionv1.Validation{{Expression: "false"}}},
		map[string]any{"validationActions": []admissionv1.ValidationAction{admissionv1.Deny}})
}

// mutatingPolicies waits for mutating admission policies and their bindings.
func (p Prover) mutatingPolicies(ctx context.Context) error {
	// The patch cannot be applied, so the refusal names the policy.
	patch := map[string]any{"patchType": "JSONPatch", "jsonPatch": map[string]any{"expression": `[JSONPatch{op: "remove", path: "/none/none"}]`}}
	return p.policies(ctx, "Mutating", map[string]any{"reinvocationPolicy": "Never", "mutations": []any{patch}}, map[string]any{})
}

// policies stores a policy that refuses the probe, and its binding, in whichever version the
// server has them. It completes the two specs. The server takes policies up once a second.
func (p Prover) policies(ctx context.Context, sort string, policy, binding map[string]any) error {
	token, lower := NewName(), strings.ToLower(sort)
	binding["policyName"] = token
	policy["matchConstraints"] = &admissionv1.MatchResources{
		ObjectSelector: selecting(token), ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: leaseCreates}},
	}
	for _, version := range []string{"v1", "v1beta1", "v1alpha1"} {
		gv := schema.GroupVersion{Group: admissionv1.GroupName, Version: version}
		_, err := p.Metadata.Resource(gv.WithResource(lower+"admissionpolicies")).List(ctx, metav1.ListOptions{Limit: 1})
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return err
		}
		with := func(kind, resource string, spec map[string]any, use func() error) error {
			sentinel := &unstructured.Unstructured{Object: map[string]any{"apiVersion": gv.String(), "kind": kind, "metadata": map[string]any{"name": token}, "spec": spec}}
			return With(ctx, dynamicAPI{p.Dynamic.Resource(gv.WithResource(resource))}, sentinel, func(*unstructured.Unstructured) error { return use() })
		}
		return with(sort+"AdmissionPolicy", lower+"admissionpolicies", policy, func() error {
			return with(sort+"AdmissionPolicyBinding", lower+"admissionpolicybindings", binding, func() error {
				return p.until(ctx, "the "+lower+" admission policies", p.tryLease(Namespace, token), naming(token))
			})
		})
	}
	return nil
}

type dynamicAPI struct{ api dynamic.ResourceInterface }

func (d dynamicAPI) Create(ctx context.Context, obj *unstructured.Unstructured, opts metav1.CreateOptions) (*unstructured.Unstructured, error) {
	return d.api.Create(ctx, obj, opts)
}

func (d dynamicAPI) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	return d.api.Delete(ctx, name, opts)
}
