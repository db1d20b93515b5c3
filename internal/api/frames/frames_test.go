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

// However a body arrives, its frames are a prefix of it, and all of it if it ends cleanly.
func FuzzFrames(f *testing.F) {
	f.Add([]byte(`{"type":"ADDED","object":{}}` + "\n{"))
	f.Add([]byte("\x00\x00\x00\x02\x0a\x00\x00\x00\x00\x09"))
	f.Fuzz(func(t *testing.T, body []byte) {
		for _, framing := range []Framing{opaque, lines, prefixed} {
			next, joined := framing.Splitter(iotest.OneByteReader(bytes.NewReader(body))), []byte{}
			frame, err := next()
			for ; err == nil; frame, err = next() {
				joined = append(joined, frame...)
				_, _ = framing.Object(frame)
			}
			if !bytes.HasPrefix(body, joined) || errors.Is(err, io.EOF) && len(joined) != len(body) {
				t.Errorf("framing %d made %q of %q: %v", framing, joined, body, err)
			}
		}
	})
}

// Events of any size come out whole, in every framing that can be read.
func TestEventsSurviveAnyChunking(t *testing.T) {
	g := NewWithT(t)
	for _, framing := range []Framing{lines, indented, prefixed} {
		var sent [][]byte
		for _, size := range []int{0, 2000, 2048, 4096, 100000} {
			frame, err := framing.ErrorEvent(metav1.Status{Message: strings.Repeat("x", size)})
			g.Expect(err).To(Succeed())
			sent = append(sent, frame)
		}
		next := framing.Splitter(iotest.HalfReader(bytes.NewReader(bytes.Join(sent, nil))))
		for _, frame := range sent {
			g.Expect(next()).To(Equal(frame))
			g.Expect(Type(frame)).To(Equal(watch.Error))
		}
		_, err := next()
		g.Expect(err).To(MatchError(io.EOF))
	}
}
