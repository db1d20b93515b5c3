package mirror

import (
	"context"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
)

func TestNoSecretIsEverWithoutItsColor(t *testing.T) {
	c := framework.Start(t, cluster.Config{})
	framework.StartOperator(t, c, operator.Config{Setup: setup})

	framework.Always(t, c, func(ctx context.Context, r client.Reader) error {
		var secrets corev1.SecretList
		if err := r.List(ctx, &secrets, client.InNamespace("default")); err != nil {
			return err
		}
		for _, secret := range secrets.Items {
			if len(secret.Data["color"]) == 0 {
				return fmt.Errorf("%s has no color", secret.Name)
			}
		}
		return nil
	})

	framework.Create(t, c, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "door"}, Data: map[string]string{"color": "red"}})
	framework.Settle(t, c)
}
