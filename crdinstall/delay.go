package crdinstall

import (
	"context"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/base/logs"
)

// createDelay is how long the server holds each create while a CRD's
// Established condition is younger than that.
const createDelay = 2 * time.Second

// endCreateDelay backdates a young Established condition.
func (t *task) endCreateDelay(ctx context.Context) error {
	for {
		established := apihelpers.FindCRDCondition(t.stored, apiextensionsv1.Established)
		if established == nil || time.Since(established.LastTransitionTime.Time) >= createDelay {
			return nil
		}
		established.LastTransitionTime = metav1.NewTime(established.LastTransitionTime.Add(-time.Minute))
		err := t.send(ctx, "backdate", t.request("PUT").Name(t.stored.Name).SubResource("status").Body(t.stored))
		switch {
		case apierrors.IsForbidden(err):
			logs.Info(ctx, "may not update the CRD's status, so the first creates can take 2 s")
			return nil
		case apierrors.IsConflict(err):
			err = t.fetch(ctx)
		}
		if err != nil {
			return err
		}
		t.awaitPromptCreates(ctx)
	}
}

// awaitPromptCreates returns when the server has seen the backdated condition. It sends creates that cannot be decoded until one is
// refused without delay. At worst the delay runs out meanwhile.
func (t *task) awaitPromptCreates(ctx context.Context) {
	gvr := crdstate.Resource(t.stored)
	if gvr.Version == "" {
		return
	}
	for patience := 20 * time.Millisecond; patience < createDelay; patience *= 2 {
		probe, cancel := context.WithTimeout(logr.NewContext(ctx, logr.Discard()), patience) // client-go would log the time-out as an error
		err := t.clients.Discovery().RESTClient().Post().AbsPath("apis", gvr.Group, gvr.Version).
			NamespaceIfScoped(metav1.NamespaceDefault, t.stored.Spec.Scope == apiextensionsv1.NamespaceScoped).
			Resource(gvr.Resource).Param("dryRun", metav1.DryRunAll).MaxRetries(0).
			SetHeader("Content-Type", "application/json").Body([]byte("[")).Do(probe).Error()
		cancel()
		if apierrors.ReasonForError(err) != metav1.StatusReasonUnknown {
			return
		}
	}
}
