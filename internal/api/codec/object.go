package codec

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor"
	"k8s.io/client-go/kubernetes/scheme"
)

var decoder = serializer.NewCodecFactory(scheme.Scheme, serializer.WithSerializer(cbor.NewSerializerInfo)).UniversalDeserializer()

// Object decodes a whole object. It returns nil for no data, which stands for an object that does not exist.
func Object(data []byte) (*unstructured.Unstructured, error) {
	if len(data) == 0 {
		return nil, nil
	}
	object := &unstructured.Unstructured{}
	if _, _, err := decoder.Decode(data, nil, object); err == nil {
		return object, nil
	}
	// Only a Go type can be read from protobuf.
	typed, kind, err := decoder.Decode(data, nil, nil)
	if err != nil {
		return nil, err
	}
	object.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	object.SetGroupVersionKind(*kind)
	return object, err
}
