package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/conversion"

	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
)

// Widget is the first form of a widget, which had no spec or status.
//
// +kubebuilder:object:root=true
type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Paint    string `json:"paint,omitempty"`
	Painted  string `json:"painted,omitempty"`
	Replicas int32  `json:"replicas,omitempty"`
	Ready    int32  `json:"ready,omitempty"`
}

// ConvertTo writes the widget as v2.
func (w *Widget) ConvertTo(hub conversion.Hub) error {
	to := hub.(*v2.Widget)
	to.ObjectMeta, to.Spec.Color, to.Status.Painted = w.ObjectMeta, w.Paint, w.Painted
	to.Spec.Replicas, to.Status.Ready = w.Replicas, w.Ready
	return nil
}

// ConvertFrom reads the widget from v2.
func (w *Widget) ConvertFrom(hub conversion.Hub) error {
	from := hub.(*v2.Widget)
	w.ObjectMeta, w.Paint, w.Painted = from.ObjectMeta, from.Spec.Color, from.Status.Painted
	w.Replicas, w.Ready = from.Spec.Replicas, from.Status.Ready
	return nil
}

// WidgetList holds v1 widgets.
//
// +kubebuilder:object:root=true
type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Widget `json:"items"`
}
