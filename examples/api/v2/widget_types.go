package v2

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// WidgetSpec is what a user asks for.
type WidgetSpec struct {
	// Color is "grey" by default.
	Color string `json:"color,omitempty"`
	// Replicas is the number of pods that show the widget.
	Replicas int32 `json:"replicas,omitempty"`
}

// WidgetStatus is what the operator has done.
type WidgetStatus struct {
	// Painted is the color in the widget's ConfigMap.
	Painted string `json:"painted,omitempty"`
	// Ready is the number of pods that are ready.
	Ready int32 `json:"ready,omitempty"`
}

// Widget is a thing with a color.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:storageversion
type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   WidgetSpec   `json:"spec,omitempty"`
	Status WidgetStatus `json:"status,omitempty"`
}

// Hub makes v2 the version that the others convert through.
func (*Widget) Hub() {}

// WidgetList is a list of widgets.
//
// +kubebuilder:object:root=true
type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Widget `json:"items"`
}
