// Package codec reads any Kubernetes object in JSON, protobuf or CBOR, as stored
// in etcd or sent in a request or watch event.
package codec

import (
	"bytes"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/kubernetes/scheme"
)

// anyType knows no types, and so fills whichever object it is given. builtIn knows Kubernetes' own types.
var anyType, builtIn = decoderFor(runtime.NewScheme()), decoderFor(scheme.Scheme)

func decoderFor(s *runtime.Scheme) runtime.Decoder {
	return serializer.NewCodecFactory(s, serializer.WithSerializer(cbor.NewSerializerInfo)).UniversalDeserializer()
}

// Into decodes data into an object, whatever kind the data names.
func Into(data []byte, object runtime.Object) error {
	_, kind, err := anyType.Decode(data, nil, object)
	if runtime.IsNotRegisteredError(err) {
		// CBOR's decoder fills no Go type that its scheme lacks.
		var plain unstructured.Unstructured
		if _, kind, err = anyType.Decode(data, nil, &plain); err == nil {
			err = runtime.DefaultUnstructuredConverter.FromUnstructured(plain.Object, object)
		}
	}
	if kind != nil {
		object.GetObjectKind().SetGroupVersionKind(*kind)
	}
	return err
}

// Meta decodes what all objects have in common. In protobuf, every object has its metadata in field 1.
func Meta(data []byte) (*metav1.PartialObjectMetadata, error) {
	meta := &metav1.PartialObjectMetadata{}
	return meta, Into(data, meta)
}

// MetaOrEmpty is [Meta] for data that may be unreadable, such as an encrypted value.
func MetaOrEmpty(data []byte) *metav1.PartialObjectMetadata {
	meta, err := Meta(data)
	if err != nil {
		return &metav1.PartialObjectMetadata{}
	}
	return meta
}

// Object decodes a whole object. It returns nil for no data, which stands for an object that does not exist.
func Object(data []byte) (*unstructured.Unstructured, error) {
	if len(data) == 0 {
		return nil, nil
	}
	object := &unstructured.Unstructured{}
	if Into(data, object) == nil {
		return object, nil
	}
	// Only a Go type can be read from protobuf.
	typed, kind, err := builtIn.Decode(data, nil, nil)
	if err != nil {
		return nil, err
	}
	object.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	object.SetGroupVersionKind(*kind)
	return object, err
}

// Fields returns those of an object or of a merge patch. It returns nil for anything else, such as an encrypted value.
func Fields(data []byte) (fields map[string]any) {
	if object, _ := Object(data); object != nil {
		return object.Object
	}
	_ = kjson.Unmarshal(data, &fields) // which leaves it nil
	return fields
}

// Protobuf encodes a message in the API's envelope.
func Protobuf(apiVersion, kind string, message interface{ Marshal() ([]byte, error) }) ([]byte, error) {
	raw, err := message.Marshal()
	if err != nil {
		return nil, err
	}
	var data bytes.Buffer
	err = protobuf.NewSerializer(nil, nil).Encode(&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: apiVersion, Kind: kind}, Raw: raw}, &data)
	return data.Bytes(), err
}
