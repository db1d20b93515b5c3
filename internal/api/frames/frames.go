// Package frames divides the body of a watch into its events.
package frames

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/framer"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadyenv/steadyenv/internal/api/codec"
)

// Framing is how a watch's body divides into events.
type Framing int

const (
	opaque   Framing = iota // unknown, so passed on in the pieces that arrive
	lines                   // JSON, an event a line
	indented                // JSON for ?pretty
	prefixed                // protobuf, each event after its length in 4 bytes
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
func Of(req *http.Request, resp *http.Response) Framing {
	// Some servers indent for these callers.
	pretty := req.URL.Query().Has("pretty") || slices.ContainsFunc([]string{"curl", "Wget", "Mozilla"}, func(prefix string) bool {
		return strings.HasPrefix(req.UserAgent(), prefix)
	})
	switch contentType := resp.Header.Get("Content-Type"); {
	case strings.HasPrefix(contentType, runtime.ContentTypeProtobuf):
		return prefixed
	case !strings.HasPrefix(contentType, runtime.ContentTypeJSON):
		return opaque
	case pretty:
		return indented
	}
	return lines
}

// Splitter returns a function that reads one whole event at a time.
func (f Framing) Splitter(body io.Reader) func() ([]byte, error) {
	r := bufio.NewReader(body)
	switch f {
	case lines:
		return func() ([]byte, error) {
			line, err := r.ReadBytes('\n')
			if err == io.EOF && len(line) > 0 {
				return line, nil
			}
			return line, err
		}
	case indented:
		events := framer.NewJSONFramedReader(io.NopCloser(r))
		return func() ([]byte, error) {
			frame, err := appendEvent(nil, events)
			return append(frame, '\n'), err
		}
	case prefixed:
		events := framer.NewLengthDelimitedFrameReader(io.NopCloser(r))
		return func() ([]byte, error) {
			if _, err := r.Peek(1); err != nil {
				return nil, err
			}
			frame, err := appendEvent(make([]byte, 4), events)
			if errors.Is(err, io.EOF) {
				err = io.ErrUnexpectedEOF
			}
			binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
			return frame, err
		}
	}
	return func() ([]byte, error) {
		piece := make([]byte, 16<<10)
		n, err := io.ReadAtLeast(r, piece, 1)
		return piece[:n], err
	}
}

// appendEvent reads one event from a framer, which asks for more room with io.ErrShortBuffer.
func appendEvent(frame []byte, events io.Reader) ([]byte, error) {
	for len(frame) <= MaxEvent {
		frame = slices.Grow(frame, max(len(frame), 2048))
		room := frame[len(frame):cap(frame)]
		n, err := events.Read(room[:len(room):len(room)])
		if frame = frame[:len(frame)+n]; !errors.Is(err, io.ErrShortBuffer) {
			return frame, err
		}
		if n < len(room) {
			return frame, io.ErrUnexpectedEOF
		}
	}
	return frame, fmt.Errorf("a watch event is larger than %d MiB", MaxEvent>>20)
}

// Type returns an event's type, which is the first field in every encoding.
func Type(frame []byte) watch.EventType {
	head := frame[:min(len(frame), 24)]
	for _, t := range []watch.EventType{watch.Bookmark, watch.Error, watch.Deleted, watch.Added} {
		if bytes.Contains(head, []byte(t)) {
			return t
		}
	}
	return watch.Modified
}

// EndsInitialEvents reports whether an event is the bookmark that ends a streaming list.
func EndsInitialEvents(frame []byte) bool {
	return Type(frame) == watch.Bookmark && bytes.Contains(frame, []byte(metav1.InitialEventsAnnotationKey))
}

// IsChange tells an event about an object from a bookmark or an error.
func IsChange(frame []byte) bool {
	t := Type(frame)
	return t != watch.Bookmark && t != watch.Error
}

// Object returns the metadata in an event.
func (f Framing) Object(frame []byte) (*metav1.PartialObjectMetadata, error) {
	var e metav1.WatchEvent
	var err error
	if f == prefixed {
		err = e.Unmarshal(frame[4:])
	} else {
		err = json.Unmarshal(frame, &e)
	}
	if err != nil {
		return nil, err
	}
	return codec.Meta(e.Object.Raw)
}

// ErrorEvent encodes the event with which a server ends a failed watch.
func (f Framing) ErrorEvent(status metav1.Status) (frame []byte, err error) {
	e := metav1.WatchEvent{Type: "ERROR"}
	if f != prefixed {
		status.APIVersion, status.Kind = "v1", "Status"
		e.Object.Object = &status
		frame, err = json.Marshal(e)
		return append(frame, '\n'), err
	}
	if e.Object.Raw, err = codec.Protobuf("v1", "Status", &status); err != nil {
		return nil, err
	}
	frame, err = e.Marshal()
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...), err
}
