package webhooks

import (
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadyenv/steadyenv/internal/api/inforce"
)

type owner string

func (o owner) Name() string { return string(o) }

// backend serves some paths, and counts its calls.
type backend struct {
	paths []string
	calls int
}

func (b *backend) Serves(path string) bool                      { return slices.Contains(b.paths, path) }
func (b *backend) ServeHTTP(http.ResponseWriter, *http.Request) { b.calls++ }

type converter struct {
	backend
	group string
}

func (c *converter) Converts(kind schema.GroupKind) bool { return kind.Group == c.group }

func call(r *Router, path, body string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	r.serve(w, httptest.NewRequest(http.MethodPost, "https://router"+path, strings.NewReader(body)))
	return w
}

// However calls to different paths interleave, the replicas' shares of each differ by at most one.
func TestReplicasTakeTurns(t *testing.T) {
	for seed := range uint64(50) {
		random, r := rand.New(rand.NewPCG(seed, 0)), NewRouter(Address{})
		var replicas []*backend
		for range 1 + random.IntN(4) {
			replicas = append(replicas, &backend{paths: []string{"/a"}})
			r.routes = append(r.routes, &route{owner: owner("a"), backend: replicas[len(replicas)-1]}, &route{owner: owner("b"), backend: &backend{paths: []string{"/b"}}})
		}
		calls := 0
		for range 100 {
			path := []string{"/a", "//a", "/b"}[random.IntN(3)]
			call(r, path, "{}")
			calls += strings.Count(path, "a")
		}
		for _, b := range replicas {
			NewWithT(t).Expect(b.calls).To(BeElementOf(calls/len(replicas), (calls+len(replicas)-1)/len(replicas)), "seed %d", seed)
		}
	}
}

func TestRouting(t *testing.T) {
	g, r := NewWithT(t), NewRouter(Address{})
	left, right := &converter{backend{paths: []string{ConversionPath, "/a"}}, "left"}, &converter{backend{paths: []string{ConversionPath}}, "right"}
	r.routes = []*route{{owner: owner("left"), backend: left}, {owner: owner("right"), backend: right}}
	for range 4 {
		call(r, ConversionPath, `{"request":{"objects":[{"apiVersion":"right/v1","kind":"A"}]}}`)
	}
	g.Expect(call(r, "/a", `{"request":{"uid":"1","name":"`+inforce.Prefix+`lease"}}`).Body.String()).To(ContainSubstring(`"allowed":true`))
	g.Expect([]int{left.calls, right.calls}).To(Equal([]int{0, 4}), "a probe reaches no handler")
	g.Expect(call(r, "/other", "{}").Body.String()).To(HavePrefix("no running operator serves /other"))
	g.Expect(r.Add(t.Context(), owner("third"), &backend{}, []string{"/a"})).Error().To(MatchError(ContainSubstring("already served by left")))
}
