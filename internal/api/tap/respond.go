package tap

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Respond returns a response that did not come from the server.
func (x *Exchange) Respond(code int, contentType string, body []byte) *http.Response {
	return &http.Response{
		Request: x.HTTP, StatusCode: code, Header: http.Header{"Content-Type": {contentType}},
		Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)),
	}
}

// Refuse returns a response with a Status that did not come from the server.
func (x *Exchange) Refuse(status metav1.Status) *http.Response {
	return x.Respond(int(status.Code), runtime.ContentTypeJSON, encode(status))
}

func encode(status metav1.Status) []byte {
	status.APIVersion, status.Kind = "v1", "Status"
	text, _ := json.Marshal(status) // a Status always can be
	return text
}
