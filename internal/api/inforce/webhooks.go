package inforce

import (
	"context"
	"fmt"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

var leaseCreates = admissionv1.RuleWithOperations{
	Operations: []admissionv1.OperationType{admissionv1.Create},
	Rule:       admissionv1.Rule{APIGroups: []string{"coordination.k8s.io"}, APIVersions: []string{"v1"}, Resources: []string{"leases"}},
}

// nowhere names a Service that does not exist, so that a call to it fails without any traffic.
var nowhere = admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: Namespace, Name: Prefix + "nowhere"}}

func selecting(token string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{label: token}}
}

// mutatingWebhooks waits for the mutating webhook configurations.
func (p Prover) mutatingWebhooks(ctx context.Context) error {
	return p.mutating(ctx, "the mutating webhooks", Namespace, nil)
}

func (p Prover) mutating(ctx context.Context, what, namespace string, namespaces *metav1.LabelSelector) error {
	token := NewName()
	sentinel := &admissionv1.MutatingWebhookConfiguration{
		// Configurations run in the order of their names, and a refusal hides the later ones.
		ObjectMeta: metav1.ObjectMeta{Name: "0-" + token},
		Webhooks: []admissionv1.MutatingWebhook{{
			Name: token + ".steadyenv.io", ClientConfig: nowhere, Rules: []admissionv1.RuleWithOperations{leaseCreates},
			ObjectSelector: selecting(token), NamespaceSelector: namespaces,
			SideEffects: ptr.To(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
		}},
	}
	return With(ctx, p.AdmissionregistrationV1().MutatingWebhookConfigurations(), sentinel, func(*admissionv1.MutatingWebhookConfiguration) error {
		return p.until(ctx, what, p.tryLease(namespace, token), naming(token))
	})
}

// validatingWebhooks waits for the validating webhook configurations.
func (p Prover) validatingWebhooks(ctx context.Context) error {
	token := NewName()
	return p.Calling(ctx, token, []admissionv1.WebhookClientConfig{nowhere}, func(try func(context.Context) error) error {
		return p.until(ctx, "the validating webhooks", try, naming(token))
	})
}

// HookName is the name of the sentinel webhook that calls the i-th target.
func HookName(token string, i int) string { return fmt.Sprintf("%s.hook-%d.steadyenv.io", token, i) }

// Calling stores a validating sentinel that calls every target, and hands use
// the dry run that triggers it. The probe's labels carry the token.
func (p Prover) Calling(ctx context.Context, token string, targets []admissionv1.WebhookClientConfig, use func(try func(context.Context) error) error) error {
	sentinel := &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "0-" + token}}
	for i, target := range targets {
		sentinel.Webhooks = append(sentinel.Webhooks, admissionv1.ValidatingWebhook{
			Name: HookName(token, i), ClientConfig: target, Rules: []admissionv1.RuleWithOperations{leaseCreates},
			ObjectSelector: selecting(token), SideEffects: ptr.To(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
		})
	}
	return With(ctx, p.AdmissionregistrationV1().ValidatingWebhookConfigurations(), sentinel, func(*admissionv1.ValidatingWebhookConfiguration) error {
		return use(p.tryLease(Namespace, token))
	})
}

// NamespaceGone waits until admission knows that a namespace was deleted. The
// server takes 50 ms to say so.
func (p Prover) NamespaceGone(ctx context.Context, name string) error {
	if p.turnedOff("NamespaceLifecycle") {
		return nil
	}
	return p.until(ctx, "the deletion of namespace "+name, p.tryLease(name, "none"), func(err error) bool {
		if apierrors.IsNotFound(err) {
			return true
		}
		_, err = p.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
		return err == nil // someone has made it anew
	})
}

// NamespaceIs waits until admission sees an active namespace with the given
// labels, and without those that only its former self had.
func (p Prover) NamespaceIs(ctx context.Context, name string, labels, former map[string]string) error {
	selector := &metav1.LabelSelector{MatchLabels: labels}
	for key := range former {
		if _, kept := labels[key]; !kept {
			selector.MatchExpressions = append(selector.MatchExpressions,
				metav1.LabelSelectorRequirement{Key: key, Operator: metav1.LabelSelectorOpDoesNotExist})
		}
	}
	err := p.until(ctx, "namespace "+name, p.tryLease(name, "none"), func(err error) bool {
		return !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
	})
	if err != nil || p.turnedOff(mutatingPlugin) {
		return err
	}
	return p.mutating(ctx, "the labels of namespace "+name, name, selector)
}
