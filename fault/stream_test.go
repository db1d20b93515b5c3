package fault

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/tap"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/rest"

	"github.com/steadyenv/steadyenv/internal/api/kube"
)

// watchThrough opens a watch through a proxy that has no server, and returns both ends of its body.
func watchThrough(t *testing.T, p *Proxy) (server io.WriteCloser, caller io.Reader) {
	body, server := io.Pipe()
	resp, err := tap.Of(p).Link(t.Context()).Wrap(kube.RoundTripperFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: body}, nil
	})).RoundTrip(httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/api/v1/pods?watch=true", nil))
	NewWithT(t).Expect(err).To(Succeed())
	t.Cleanup(func() { _ = resp.Body.Close() })
	return server, resp.Body
}

func unconnected(t *testing.T) *Proxy {
	p, err := NewProxy(&rest.Config{Host: "https://127.0.0.1:1"})
	NewWithT(t).Expect(err).To(Succeed())
	t.Cleanup(func() { _ = p.Close() })
	return p
}

func eventOf(name string, n int) string {
	return fmt.Sprintf(`{"type":"MODIFIED","object":{"metadata":{"name":%q,"resourceVersion":"%d"}}}`+"\n", name, n)
}

// Whatever holds and skews come and go, the caller gets every event once, in order.
func TestStreamFaultsLoseAndReorderNothing(t *testing.T) {
	for seed := range uint64(30) {
		g, random, p := NewWithT(t), rand.New(rand.NewPCG(seed, 0)), unconnected(t)
		server, caller := watchThrough(t, p)
		got := make(chan []byte)
		go func() {
			text, _ := io.ReadAll(caller)
			got <- text
		}()
		var sent strings.Builder
		var active []*Injection
		for n := range 100 {
			name := fmt.Sprint("pod-", random.IntN(3))
			switch action := random.IntN(8); {
			case action == 0:
				i, err := p.Inject([]Fault{HoldEvents{}, HoldEvents{Match{Name: name}}, Skew{Seed: 1, Max: time.Millisecond}}[random.IntN(3)])
				g.Expect(err).To(Succeed())
				active = append(active, i)
			case action == 1 && len(active) > 0:
				g.Expect(active[0].Remove(t.Context())).To(Succeed())
				active = active[1:]
			default:
				g.Expect(io.WriteString(io.MultiWriter(server, &sent), eventOf(name, n))).Error().To(Succeed())
			}
		}
		for _, i := range active {
			g.Expect(i.Remove(t.Context())).To(Succeed())
		}
		g.Expect(server.Close()).To(Succeed())
		g.Expect(string(<-got)).To(Equal(sent.String()), "seed %d", seed)
	}
}

// The stream is asked directly, so that "nothing comes" needs no waiting.
func TestAHoldStopsTheStreamAtItsObject(t *testing.T) {
	g, p := NewWithT(t), unconnected(t)
	server, _ := watchThrough(t, p)
	watch := tap.Of(p).Watches()[0]
	s := watch.Stream()
	hold, _ := p.Inject(HoldEvents{Match{Name: "held"}})
	last, _ := p.Inject(HoldEvents{Match{Name: "last"}})
	g.Expect(io.WriteString(server, eventOf("first", 1)+eventOf("held", 2)+eventOf("behind", 3)+eventOf("last", 4))).Error().To(Succeed())
	g.Expect(last.WaitHit(t.Context())).To(Succeed())
	g.Expect(s.Next().Event.Frame).To(BeEquivalentTo(eventOf("first", 1)))
	g.Expect(s.Next()).To(BeZero())
	g.Expect(watch.Obstacle().String()).To(Equal(hold.String()))
	g.Expect(tap.Of(p).Obstacle("secrets")).To(BeNil())

	_, _ = p.Inject(ExpireWatch{})
	g.Expect(s.Next().Event.Frame).To(ContainSubstring(`"code":410`))
	g.Expect(s.Next().End).To(MatchError(io.EOF))
}
