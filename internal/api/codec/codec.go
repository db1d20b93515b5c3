// Package codec reads the type and metadata of any Kubernetes object in JSON,
// protobuf or CBOR, as stored in etcd or sent in a request or watch event.
package codec

import (
	"bytes"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
)

var protobufMagic, cborMagic = []byte("k8s\x00"), []byte("\xd9\xd9\xf7")

// Meta decodes what all objects have in common.
func Meta(data []byte) (*metav1.PartialObjectMetadata, error) {
	var meta metav1.PartialObjectMetadata
	if bytes.HasPrefix(data, cborMagic) {
		var object map[string]any
		if err := direct.Unmarshal(data, &object); err != nil {
			return nil, err
		}
		return &meta, runtime.DefaultUnstructuredConverter.FromUnstructured(object, &meta)
	}
	wrapped, isProtobuf := bytes.CutPrefix(data, protobufMagic)
	if !isProtobuf {
		return &meta, json.Unmarshal(data, &meta)
	}
	var envelope runtime.Unknown
	if err := envelope.Unmarshal(wrapped); err != nil {
		return nil, err
	}
	// Every object has its metadata in field 1; the others are skipped.
	err := meta.Unmarshal(envelope.Raw)
	meta.APIVersion, meta.Kind = envelope.APIVersion, envelope.Kind
	return &meta, err
}

// Protobuf encodes a message in the API's envelope.
func Protobuf(apiVersion, kind string, message interface{ Marshal() ([]byte, error) }) ([]byte, error) {
	raw, err := message.Marshal()
	if err != nil {
		return nil, err
	}
	envelope := runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: apiVersion, Kind: kind}, Raw: raw}
	data, err := envelope.Marshal()
	return append(bytes.Clone(protobufMagic), data...), err
}

// MetaOrEmpty is [Meta] for data that may be unreadable, such as an encrypted value.
func MetaOrEmpty(data []byte) *metav1.PartialObjectMetadata {
	meta, err := Meta(data)
	if err != nil {
		return &metav1.PartialObjectMetadata{}
	}
	return meta
}
