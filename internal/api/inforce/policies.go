package inforce

import (
	"context"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
)

// validatingPolicies waits for validating admission policies and their bindings, which
// the server takes up once a second.
func (p Prover) validatingPolicies(ctx context.Context) error {
	token := NewName()
	policy := &admissionv1.ValidatingAdmissionPolicy{
		ObjectMeta: metav1.ObjectMeta{Name: token},
		Spec: admissionv1.ValidatingAdmissionPolicySpec{
			MatchConstraints: leasesOf(token),
			Validations:      []admissionv1.Validation{{Expression: "false"}},
		},
	}
	binding := &admissionv1.ValidatingAdmissionPolicyBinding{
		ObjectMeta: metav1.ObjectMeta{Name: token},
		Spec:       admissionv1.ValidatingAdmissionPolicyBindingSpec{PolicyName: token, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny}},
	}
	api := p.AdmissionregistrationV1()
	return With(ctx, api.ValidatingAdmissionPolicies(), policy, func(*admissionv1.ValidatingAdmissionPolicy) error {
		return With(ctx, api.ValidatingAdmissionPolicyBindings(), binding, func(*admissionv1.ValidatingAdmissionPolicyBinding) error {
			return p.until(ctx, "the admission policies", p.tryLease(Namespace, token), naming(token))
		})
	})
}

// mutatingPolicies waits for mutating admission policies and their bindings,
// in whichever version the server has them.
func (p Prover) mutatingPolicies(ctx context.Context) error {
	for _, version := range []string{"v1", "v1beta1", "v1alpha1"} {
		gv := schema.GroupVersion{Group: admissionv1.GroupName, Version: version}
		_, err := p.Metadata.Resource(gv.WithResource("mutatingadmissionpolicies")).List(ctx, metav1.ListOptions{Limit: 1})
		if err == nil {
			return p.mutatingPoliciesIn(ctx, gv)
		}
		if !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}

func (p Prover) mutatingPoliciesIn(ctx context.Context, gv schema.GroupVersion) error {
	token := NewName()
	sentinel := func(kind string, spec map[string]any) *unstructured.Unstructured {
		return &unstructured.Unstructured{Object: map[string]any{"apiVersion": gv.String(), "kind": kind, "metadata": map[string]any{"name": token}, "spec": spec}}
	}
	// The patch cannot be applied, so the refusal names the policy.
	policy := sentinel("MutatingAdmissionPolicy", map[string]any{
		"matchConstraints":   leasesOf(token),
		"reinvocationPolicy": "Never",
		"mutations":          []any{map[string]any{"patchType": "JSONPatch", "jsonPatch": map[string]any{"expression": `[JSONPatch{op: "remove", path: "/none/none"}]`}}},
	})
	binding := sentinel("MutatingAdmissionPolicyBinding", map[string]any{"policyName": token})
	return With(ctx, dynamicAPI{p.Dynamic.Resource(gv.WithResource("mutatingadmissionpolicies"))}, policy, func(*unstructured.Unstructured) error {
		return With(ctx, dynamicAPI{p.Dynamic.Resource(gv.WithResource("mutatingadmissionpolicybindings"))}, binding, func(*unstructured.Unstructured) error {
			return p.until(ctx, "the mutating admission policies", p.tryLease(Namespace, token), naming(token))
		})
	})
}

func leasesOf(token string) *admissionv1.MatchResources {
	return &admissionv1.MatchResources{
		ObjectSelector: selecting(token),
		ResourceRules:  []admissionv1.NamedRuleWithOperations{{RuleWithOperations: leaseCreates}},
	}
}

type dynamicAPI struct{ api dynamic.ResourceInterface }

func (d dynamicAPI) Create(ctx context.Context, obj *unstructured.Unstructured, opts metav1.CreateOptions) (*unstructured.Unstructured, error) {
	return d.api.Create(ctx, obj, opts)
}

func (d dynamicAPI) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	return d.api.Delete(ctx, name, opts)
}
