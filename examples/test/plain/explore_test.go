package plain_test

import (
	"context"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
	"github.com/steadyenv/steadyenv/explore"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
)

func TestExplore(t *testing.T) {
	door := func() *v2.Widget {
		return &v2.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "door"}}
	}
	create := func(ctx context.Context, cl client.Client) error { return cl.Create(ctx, door()) }
	repaint := func(ctx context.Context, cl client.Client) error {
		return cl.Patch(ctx, door(), client.RawPatch(types.MergePatchType, []byte(`{"spec":{"color":"blue"}}`)))
	}
	framework.Explore(t, framework.Start(t, config()), explore.Scenario{
		Operator: operator.Config{Setup: setup},
		Steps:    []explore.Step{create, repaint},
	})
}
