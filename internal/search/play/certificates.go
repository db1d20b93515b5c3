package play

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/issuer"
	"github.com/steadyenv/steadyenv/internal/api/secrets"
)

// issuedMessage tells the Certificates that an audit has issued from those that a real cert-manager looks after.
const issuedMessage = "steadyenv has issued it in place of cert-manager"

// issueCertificates does cert-manager's work in an audit, for the Certificates that nobody else has given a status.
// If the operator watches CertificateRequests, it does that work itself.
func (t *trial) issueCertificates(ctx context.Context) (issued bool) {
	state := t.run.End()
	for key, object := range state.Live() {
		if t.plan.Pods == "" || !issuer.IsCertificate(object) || object.GetDeletionTimestamp() != nil {
			continue
		}
		name, _, _ := unstructured.NestedString(object.Object, "spec", "secretName")
		secret, ready := history.Object{Resource: secrets.Resource, Namespace: key.Namespace, Name: name}, facts.Conditions(object)["Ready"]
		isOutdated := ready["message"] == issuedMessage && (ready["observedGeneration"] != object.GetGeneration() || state.Get(secret) == nil)
		if isOutdated || len(facts.Status(object)) == 0 && !slices.Contains(t.watched(), "certificaterequests.cert-manager.io") {
			// cert-manager would leave a Certificate unissued if the server refuses its Secret, or if it has just gone.
			issued = t.issue(ctx, key, secret, object) == nil || issued
		}
	}
	return issued
}

func (t *trial) issue(ctx context.Context, key, secretKey history.Object, certificate *unstructured.Unstructured) error {
	secret, unissued := issuer.SecretFor(certificate)
	secretAPI, unserved := t.api(secretKey)
	api, err := t.api(key)
	if err := cmp.Or(unissued, unserved, err); err != nil {
		return err
	}
	if _, err := secretAPI.Apply(ctx, secretKey.Name, secret, metav1.ApplyOptions{FieldManager: "steadyenv", Force: true}); err != nil {
		return err
	}
	status := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","status":"True","reason":"Ready","message":%q,"observedGeneration":%d}]}}`,
		issuedMessage, certificate.GetGeneration())
	_, err = api.Patch(ctx, key.Name, types.MergePatchType, status, metav1.PatchOptions{}, "status")
	return err
}
