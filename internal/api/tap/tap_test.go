package tap

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/kube"
)

// answering is a server that gives one answer to everything.
func answering(code int, answer string) http.RoundTripper {
	return kube.RoundTripperFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: code, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(answer))}, nil
	})
}

func newTap() *Tap {
	return New(Config{Actor: history.Actor{Role: history.Operator}, History: history.NewLog("c")})
}

// ask sends a request that is spelled like "PUT /api/v1/pods", and returns the body of the answer.
func ask(ctx context.Context, through http.RoundTripper, line, body string, header ...string) (string, error) {
	method, target, _ := strings.Cut(line, " ")
	req := httptest.NewRequestWithContext(ctx, method, target, strings.NewReader(body))
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	resp, err := through.RoundTrip(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	return string(answer), err
}

func TestARequestIsRecordedWithItsOptionsAndOutcome(t *testing.T) {
	const pods = " /api/v1/namespaces/n/pods"
	options := func(o metav1.DeleteOptions) string {
		data, _ := codec.Protobuf("v1", "DeleteOptions", &o)
		return string(data)
	}
	pod := func(fields string) string { return `{"kind":"Pod","apiVersion":"v1","metadata":{` + fields + `}}` }
	const terminating = `"resourceVersion":"7","deletionTimestamp":"2020-01-01T00:00:00Z"`
	for name, s := range map[string]struct {
		line, body, contentType string
		code                    int
		answer                  string
		want                    map[string]any
	}{
		"a generated name": {"POST" + pods, pod(`"generateName":"a-"`), "", 201, pod(`"name":"a-x","resourceVersion":"7"`),
			map[string]any{"Name": "a-x", "GenerateName": "a-", "Kind": "Pod", "Revision": 7, "Number": 1, "Stored": true}},
		"a name that is taken": {"POST" + pods, pod(`"name":"a"`), "", 409, `{"kind":"Status","apiVersion":"v1","reason":"AlreadyExists"}`,
			map[string]any{"Name": "a", "Refusal()": "Already Exists", "Stored": false}},
		"a precondition in protobuf": {"DELETE" + pods + "/a", options(metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: ptr.To("7")}}), "", 200, pod(""),
			map[string]any{"Expected": 7, "Removed": true}},
		"a dry run in the body":    {"DELETE" + pods + "/a", options(metav1.DeleteOptions{DryRun: []string{"All"}}), "", 200, pod(""), map[string]any{"Number": 0, "Removed": false}},
		"a deletion that waits":    {"DELETE" + pods + "/a", "", "", 200, pod(terminating + `,"finalizers":["f"]`), map[string]any{"Number": 1, "Removed": false}},
		"the last finalizer's end": {"PUT" + pods + "/a", pod(terminating), "", 200, pod(terminating), map[string]any{"Expected": 7, "Removed": true}},
		"a JSON patch with a test": {"PATCH" + pods + "/a", `[{"op":"test","path":"/metadata/resourceVersion","value":"7"}]`, "application/json-patch+json", 200, pod(""),
			map[string]any{"Expected": 7}},
		"a review": {"POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews", "{}", "", 201, "{}", map[string]any{"Number": 0}},
		"a denial": {"GET" + pods, "", "", 403, `{"kind":"Status","apiVersion":"v1","message":"User \"u\" cannot list"}`, map[string]any{"Verb": "list", "Denied()": true}},
	} {
		g, tap := NewWithT(t), newTap()
		g.Expect(ask(t.Context(), tap.Link(t.Context()).Wrap(answering(s.code, s.answer)), s.line, s.body, "Content-Type", s.contentType)).To(Equal(s.answer), name)
		records := tap.Records(0)
		g.Expect(records).To(HaveLen(1), name)
		for field, want := range s.want {
			g.Expect(records[0].Request).To(HaveField(field, BeEquivalentTo(want)), name)
		}
		g.Expect(tap.open).To(BeEmpty(), name)
	}
}

func TestOnlyTheFirstTapSeesARequest(t *testing.T) {
	g, outer, inner := NewWithT(t), newTap(), newTap()
	g.Expect(ask(t.Context(), outer.Link(t.Context()).Wrap(inner.Link(t.Context()).Wrap(answering(200, "ok"))), "GET /version", "")).To(Equal("ok"))
	g.Expect([]int{len(outer.Records(0)), len(inner.Records(0))}).To(Equal([]int{1, 0}))
}

func TestACutLinkLetsNothingThrough(t *testing.T) {
	g, link := NewWithT(t), newTap().Link(t.Context())
	link.Cut()
	through := link.Wrap(answering(200, "from the server"))
	g.Expect(ask(t.Context(), through, "POST /api/v1/namespaces/n/pods", "{}")).Error().To(MatchError(ErrCutOff))
	g.Expect(ask(t.Context(), through, "POST /api/v1/namespaces/n/events", "{}")).To(ContainSubstring(`"Event"`))
}

func TestAnEventThatTheEndOfItsActorCancelsIsNoFailure(t *testing.T) {
	g := NewWithT(t)
	life, end := context.WithCancel(t.Context())
	through := newTap().Link(life).Wrap(answering(200, "from the server"))
	end()
	g.Expect(ask(life, through, "POST /api/v1/namespaces/n/pods", "{}")).Error().To(MatchError(context.Canceled))
	g.Expect(ask(life, through, "POST /apis/events.k8s.io/v1/namespaces/n/events", "{}")).To(ContainSubstring(`"events.k8s.io/v1"`))
}

func TestABinarysOwnLeaseIsNoElection(t *testing.T) {
	g, tap := NewWithT(t), New(Config{History: history.NewLog("c"), UnmarkedElections: true})
	const leases, renewed = " /apis/coordination.k8s.io/v1/namespaces/n/leases/", `{"spec":{"renewTime":"2020-01-01T00:00:00.000000Z"}}`
	for _, request := range [][3]string{{"own", `{"spec":{"holderIdentity":"x"}}`, "rust"}, {"renewed", renewed, "rust"}, {"marked", "{}", "manager/leader-election"}} {
		g.Expect(ask(t.Context(), tap.Link(t.Context()).Wrap(answering(200, "{}")), "PUT"+leases+request[0], request[1], "User-Agent", request[2])).Error().To(Succeed())
	}
	g.Expect(tap.Elections()).To(ConsistOf(HaveField("Name", "renewed"), HaveField("Name", "marked")))
	g.Expect(tap.Written()).To(Equal(1))
}

func TestARefusedWatchCountsOnlyWhileItsInformerRuns(t *testing.T) {
	g, tap := NewWithT(t), newTap()
	through := tap.Link(t.Context()).Wrap(answering(403, "{}"))
	informer, stop := context.WithCancel(t.Context())
	g.Expect(ask(t.Context(), through, "GET /api/v1/secrets?watch=true", "")).Error().To(Succeed())
	g.Expect(ask(informer, through, "GET /api/v1/pods?watch=true&allowWatchBookmarks=true&timeoutSeconds=400", "")).Error().To(Succeed())
	g.Expect(tap.Lapses()).To(ConsistOf(HaveField("Outcome.Resource", "pods")))
	stop()
	g.Expect(tap.Lapses()).To(BeEmpty())
}

func TestARenewedLeaseIsNoWorkForKubernetesOwnPrograms(t *testing.T) {
	activityAfter := func(role history.Role, metadata string) uint64 {
		tap := New(Config{Actor: history.Actor{Role: role}, History: history.NewLog("c")})
		event := `{"type":"MODIFIED","object":{"metadata":{` + metadata + `}}}`
		_, err := ask(t.Context(), tap.Link(t.Context()).Wrap(answering(200, event)), "GET /apis/coordination.k8s.io/v1/leases?watch=true", "")
		NewWithT(t).Expect(err).To(Succeed())
		count, _ := tap.Activity().Read()
		return count
	}
	g, renewed := NewWithT(t), activityAfter(history.System, "")
	g.Expect(activityAfter(history.Operator, "")).To(Equal(renewed + 1))
	g.Expect(activityAfter(history.System, `"ownerReferences":[{"uid":"1"}]`)).To(Equal(renewed + 1))
	g.Expect(activityAfter(history.System, `"deletionTimestamp":"2020-01-01T00:00:00Z"`)).To(Equal(renewed + 1))
}
