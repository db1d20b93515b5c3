// Package api has the example operator's scheme.
package api

import (
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	v1 "github.com/steadyenv/steadyenv/examples/api/v1"
	v2 "github.com/steadyenv/steadyenv/examples/api/v2"
)

// Scheme returns the built-in types and both versions of Widget.
func Scheme() *runtime.Scheme {
	s := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(scheme.AddToScheme, v1.AddToScheme, v2.AddToScheme)
	utilruntime.Must(builder.AddToScheme(s))
	return s
}
