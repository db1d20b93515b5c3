// Package ages moves times that were taken from the real clock onto an operator's clock.
// Otherwise an object or a condition that is made after a FastForward would look that much older.
package ages

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/frames"
	"github.com/steadyenv/steadyenv/internal/api/tap"
	"github.com/steadyenv/steadyenv/internal/control/running"
)

// Date moves an object's times of creation and deletion. The server ignores both in writes, so nothing has to be moved back.
func Date(c *running.Cluster, object metav1.Object) {
	if c.Clock().Skipped() == 0 {
		return
	}
	atCreation, atDeletion := c.Leads(object)
	if created := object.GetCreationTimestamp(); !created.IsZero() {
		object.SetCreationTimestamp(metav1.NewTime(created.Add(atCreation)))
	}
	if deleted := object.GetDeletionTimestamp(); deleted != nil {
		object.SetDeletionTimestamp(&metav1.Time{Time: deleted.Add(atDeletion)})
	}
}

// Filter is [Date] for the objects in an answer, or in the events of a watch.
func Filter(c *running.Cluster) tap.Handler {
	return func(x *tap.Exchange, next tap.Send) (*http.Response, error) {
		if x.Resource == "" || x.Subresource != "" && x.Subresource != "status" || x.Upgrade || x.Route.Server.Host != c.Host() {
			return next()
		}
		if x.Verb == "watch" {
			x.EditEvents(func(e frames.Event) {
				if c.Clock().Skipped() == 0 {
					return
				}
				if object, err := e.Object(); err == nil {
					dateEncoded(c, e.Frame, *object)
				}
			})
		}
		if x.Verb == "watch" || c.Clock().Skipped() == 0 {
			return next()
		}
		resp, err := next()
		if err != nil {
			return nil, err
		}
		original := resp.Body
		defer original.Close()
		body, err := io.ReadAll(original)
		if err != nil {
			return nil, err
		}
		var list metav1.PartialObjectMetadataList
		if x.Verb != "list" {
			list.Items = append(list.Items, *codec.MetaOrEmpty(body))
		} else if codec.Into(body, &list) != nil {
			list.Items = nil // what cannot be read stays as it is
		}
		dateEncoded(c, body, list.Items...)
		resp.Body = io.NopCloser(bytes.NewReader(body))
		return resp, nil
	}
}

// dateEncoded edits JSON or protobuf in place, which it can since a time has the same length before and after.
func dateEncoded(c *running.Cluster, data []byte, objects ...metav1.PartialObjectMetadata) {
	const creationField, deletionField = 8, 9 // of ObjectMeta, in protobuf
	isJSON := bytes.HasPrefix(data, []byte("{"))
	replace := func(name string, field byte, from, to *metav1.Time) {
		if from.IsZero() {
			return
		}
		encode := func(t *metav1.Time) []byte {
			if isJSON {
				return fmt.Appendf(nil, "%q:%q", name, t.UTC().Format(time.RFC3339))
			}
			message, _ := ptr.To(t.Rfc3339Copy()).Marshal() // a time always can be
			return append([]byte{field<<3 | 2, byte(len(message))}, message...)
		}
		if at := bytes.Index(data, encode(from)); at >= 0 {
			data = data[at+copy(data[at:], encode(to)):]
		}
	}
	for _, object := range objects {
		dated := object
		Date(c, &dated)
		replace("creationTimestamp", creationField, &object.CreationTimestamp, &dated.CreationTimestamp)
		replace("deletionTimestamp", deletionField, object.DeletionTimestamp, dated.DeletionTimestamp)
	}
}
