package mirror

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
)

// mirror keeps a Secret with the same color as each ConfigMap.
type mirror struct{ client.Client }

func (r mirror) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var source corev1.ConfigMap
	if err := r.Get(ctx, req.NamespacedName, &source); err != nil || source.Data["color"] == "" {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: req.Namespace, Name: req.Name}}
	_, err := ctrl.CreateOrUpdate(ctx, r.Client, secret, func() error {
		secret.Data = map[string][]byte{"color": []byte(source.Data["color"])}
		return nil
	})
	return ctrl.Result{}, err
}

func setup(_ context.Context, mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(mirror{mgr.GetClient()})
}

func TestColorIsMirrored(t *testing.T) {
	c := framework.Start(t, cluster.Config{})
	framework.StartOperator(t, c, operator.Config{Setup: setup})

	source := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "door"},
		Data:       map[string]string{"color": "red"},
	}
	framework.Create(t, c, source)
	framework.Settle(t, c)

	var secret corev1.Secret
	if err := c.Client().Get(t.Context(), client.ObjectKeyFromObject(source), &secret); err != nil {
		t.Fatal(err)
	}
	if color := string(secret.Data["color"]); color != "red" {
		t.Errorf("the color is %q", color)
	}
}
