package frames

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// However a body arrives, its frames in protobuf are a prefix of it, and all of it if it ends cleanly.
func FuzzFrames(f *testing.F) {
	f.Add([]byte(`{"type":"ADDED","object":{}}` + "\n{"))
	f.Add([]byte("\x00\x00\x00\x02\x0a\x00\x00\x00\x00\x09"))
	f.Fuzz(func(t *testing.T, body []byte) {
		for _, framing := range []Framing{JSON, Protobuf} {
			next, joined := framing.Reader(iotest.OneByteReader(bytes.NewReader(body))), []byte{}
			event, err := next()
			for ; err == nil; event, err = next() {
				joined = append(joined, event.Frame...)
				_, _ = event.Object()
			}
			if framing == Protobuf && (!bytes.HasPrefix(body, joined) || errors.Is(err, io.EOF) && len(joined) != len(body)) {
				t.Errorf("made %q of %q: %v", joined, body, err)
			}
		}
	})
}

func TestEventsSurviveAnyChunking(t *testing.T) {
	g := NewWithT(t)
	for _, framing := range []Framing{JSON, Protobuf} {
		var sent []Event
		var body bytes.Buffer
		for _, size := range []int{0, 2000, 2048, 4096, 100000} {
			event, err := framing.ErrorEvent(metav1.Status{Message: strings.Repeat("x", size)})
			g.Expect(err).To(Succeed())
			g.Expect(event.Type).To(Equal(watch.Error))
			sent = append(sent, event)
			body.Write(event.Frame)
		}
		next := framing.Reader(iotest.HalfReader(&body))
		for _, event := range sent {
			g.Expect(next()).To(Equal(event))
		}
		_, err := next()
		g.Expect(err).To(MatchError(io.EOF))
	}
}

func TestAnIndentedEventWithItsTypeLastIsRead(t *testing.T) {
	g := NewWithT(t)
	event, err := JSON.Reader(strings.NewReader("{\n  \"object\": {\"metadata\": {\"name\": \"ADDED\"}},\n  \"type\": \"DELETED\"\n}\n"))()
	g.Expect(err).To(Succeed())
	g.Expect(event.Type).To(Equal(watch.Deleted))
	g.Expect(event.Object()).To(HaveField("Name", "ADDED"))
}
