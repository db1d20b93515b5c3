package fault

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/steadyenv/steadyenv/internal/wire"
)

// framing is how a watch's body divides into events.
type framing int

const (
	opaque   framing = iota // unknown, so passed on in the pieces that arrive
	lines                   // JSON, an event a line
	indented                // JSON for ?pretty
	prefixed                // protobuf, each event after its length in 4 bytes
)

func framingOf(contentType string, pretty bool) framing {
	switch {
	case strings.HasPrefix(contentType, runtime.ContentTypeProtobuf):
		return prefixed
	case !strings.HasPrefix(contentType, runtime.ContentTypeJSON):
		return opaque
	case pretty:
		return indented
	}
	return lines
}

// splitter returns a function that reads one whole event at a time.
func (f framing) splitter(body io.Reader) func() ([]byte, error) {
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
		decoder := json.NewDecoder(r)
		return func() ([]byte, error) {
			var value json.RawMessage
			err := decoder.Decode(&value)
			return append(value, '\n'), err
		}
	case prefixed:
		return func() ([]byte, error) {
			var prefix [4]byte
			if _, err := io.ReadFull(r, prefix[:]); err != nil {
				return nil, err
			}
			size := binary.BigEndian.Uint32(prefix[:])
			if size > queueBytes {
				return nil, fmt.Errorf("a watch event of %d bytes", size)
			}
			frame := append(make([]byte, 0, 4+size), prefix[:]...)[:4+size]
			if _, err := io.ReadFull(r, frame[4:]); err != nil {
				return nil, io.ErrUnexpectedEOF
			}
			return frame, nil
		}
	}
	return func() ([]byte, error) {
		piece := make([]byte, 16<<10)
		n, err := io.ReadAtLeast(r, piece, 1)
		return piece[:n], err
	}
}

// isChange tells an event about an object from a bookmark or an error. The
// type is the first field in every encoding.
func isChange(frame []byte) bool {
	head := frame[:min(len(frame), 24)]
	return !bytes.Contains(head, []byte("BOOKMARK")) && !bytes.Contains(head, []byte("ERROR"))
}

// object returns the metadata in an event.
func (f framing) object(frame []byte) (*metav1.PartialObjectMetadata, error) {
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
	return wire.Meta(e.Object.Raw)
}

// errorEvent encodes the event with which a server ends a failed watch.
func (f framing) errorEvent(status metav1.Status) (frame []byte, err error) {
	e := metav1.WatchEvent{Type: "ERROR"}
	if f != prefixed {
		status.APIVersion, status.Kind = "v1", "Status"
		e.Object.Object = &status
		frame, err = json.Marshal(e)
		return append(frame, '\n'), err
	}
	if e.Object.Raw, err = wire.Protobuf("v1", "Status", &status); err != nil {
		return nil, err
	}
	frame, err = e.Marshal()
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...), err
}
