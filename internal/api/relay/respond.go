package relay

import (
	"bytes"
	"io"
	"net/http"
)

// Respond returns a response that did not come from upstream.
func Respond(req *http.Request, code int, contentType string, body []byte) *http.Response {
	return &http.Response{
		Request: req, StatusCode: code, Header: http.Header{"Content-Type": {contentType}},
		Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)),
	}
}
