// Package frames divides the body of a watch into its events.
package frames

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadyenv/steadyenv/internal/api/codec"
)

// Framing is how a watch's body divides into events.
type Framing int

// The values of [Framing].
const (
	JSON     Framing = iota
	Protobuf         // each event after its length in 4 bytes
)

// MaxEvent is the size of the largest event that is read.
const MaxEvent = 64 << 20

// AskReadable changes a watch's request so that its events can be read: not
// compressed, and in JSON instead of CBOR. Clients decode whichever they get.
func AskReadable(header http.Header) {
	header.Del("Accept-Encoding")
	if accept := header.Get("Accept"); strings.Contains(accept, runtime.ContentTypeCBOR) {
		header.Set("Accept", strings.NewReplacer(runtime.ContentTypeCBORSequence, runtime.ContentTypeJSON, runtime.ContentTypeCBOR, runtime.ContentTypeJSON).Replace(accept))
	}
}

// Of returns the framing of the response to a watch.
func Of(resp *http.Response) Framing {
	if strings.HasPrefix(resp.Header.Get("Content-Type"), runtime.ContentTypeProtobuf) {
		return Protobuf
	}
	return JSON
}

// Event is one event of a watch.
type Event struct {
	// Frame is the event as the watch's caller reads it.
	Frame  []byte
	Type   watch.EventType
	object []byte
}

// IsChange tells an event about an object from a bookmark or an error.
func (e Event) IsChange() bool { return e.Type != watch.Bookmark && e.Type != watch.Error }

// EndsInitialEvents reports whether the event is the bookmark that ends a streaming list.
func (e Event) EndsInitialEvents() bool {
	return e.Type == watch.Bookmark && bytes.Contains(e.object, []byte(metav1.InitialEventsAnnotationKey))
}

// Object returns the metadata in the event.
func (e Event) Object() (*metav1.PartialObjectMetadata, error) { return codec.Meta(e.object) }

// Reader returns a function that reads one whole event at a time.
func (f Framing) Reader(body io.Reader) func() (Event, error) {
	if f == Protobuf {
		return func() (Event, error) { return readProtobuf(body) }
	}
	events := json.NewDecoder(body)
	return func() (Event, error) {
		var e struct {
			Type   watch.EventType
			Object json.RawMessage
		}
		if err := events.Decode(&e); err != nil {
			return Event{}, err
		}
		return jsonEvent(e.Type, e.Object), nil
	}
}

func jsonEvent(kind watch.EventType, object []byte) Event {
	return Event{fmt.Appendf(nil, "{\"type\":%q,\"object\":%s}\n", kind, object), kind, object}
}

func readProtobuf(body io.Reader) (Event, error) {
	var size uint32
	if err := binary.Read(body, binary.BigEndian, &size); err != nil {
		return Event{}, err
	}
	if size > MaxEvent {
		return Event{}, fmt.Errorf("a watch event is larger than %d MiB", MaxEvent>>20)
	}
	frame := binary.BigEndian.AppendUint32(make([]byte, 0, 4+size), size)[:4+size]
	if _, err := io.ReadFull(body, frame[4:]); err == io.EOF {
		return Event{}, io.ErrUnexpectedEOF
	} else if err != nil {
		return Event{}, err
	}
	var e metav1.WatchEvent
	err := e.Unmarshal(frame[4:])
	return Event{frame, watch.EventType(e.Type), e.Object.Raw}, err
}

// ErrorEvent encodes the event with which a server ends a failed watch.
func (f Framing) ErrorEvent(status metav1.Status) (Event, error) {
	status.APIVersion, status.Kind = "v1", "Status"
	if f == JSON {
		object, err := json.Marshal(status)
		return jsonEvent(watch.Error, object), err
	}
	object, err := codec.Protobuf("v1", "Status", &status)
	if err != nil {
		return Event{}, err
	}
	frame, err := (&metav1.WatchEvent{Type: string(watch.Error), Object: runtime.RawExtension{Raw: object}}).Marshal()
	return Event{append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...), watch.Error, object}, err
}
