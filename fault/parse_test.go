package fault

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/steadyenv/steadyenv/internal/api/request"

	. "github.com/onsi/gomega"
)

var requests = map[string]string{
	"GET /version":                                             "get   ",
	"GET /apis/batch/v1":                                       "get   ",
	"GET /openapi/v3/apis/batch/v1":                            "get   ",
	"GET /api/v1/pods?watch=false":                             "list pods  ",
	"GET /api/v1/namespaces/a":                                 "get namespaces  a",
	"PUT /api/v1/namespaces/a/finalize":                        "update namespaces/finalize  a",
	"GET /api/v1/watch/namespaces/a/pods":                      "watch pods a ",
	"GET /api/v1/pods?watch=1&fieldSelector=metadata.name%3Db": "watch pods  b",
	"PATCH /apis/batch/v1/namespaces/a/jobs/b/status":          "patch jobs.batch/status a b",
	"DELETE /k8s/clusters/c/apis/batch/v1/namespaces/a/jobs":   "deletecollection jobs.batch a ",
}

func parseRequest(method string, u *url.URL) *Request {
	info := request.Parse(method, u)
	return &Request{Verb: info.Verb, Resource: strings.TrimSuffix(info.Resource.GroupResource().String()+"/"+info.Subresource, "/"), Namespace: info.Namespace, Name: info.Name}
}

func TestParseRequest(t *testing.T) {
	for line, want := range requests {
		method, target, _ := strings.Cut(line, " ")
		u, _ := url.Parse(target)
		r := parseRequest(method, u)
		NewWithT(t).Expect(fmt.Sprintf("%s %s %s %s", r.Verb, r.Resource, r.Namespace, r.Name)).To(Equal(want), line)
	}
}

func TestMatchResource(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"jobs", "jobs.batch"}: true, {"jobs.batch", "jobs.batch"}: true, {"jobs/status", "jobs.batch/status"}: true, {"", "pods/log"}: true,
		{"jobs.batch", "jobs.batch/status"}: false, {"jobs.batch", "jobs.batch.example.com"}: false, {"job", "jobs.batch"}: false,
	} {
		NewWithT(t).Expect(Match{Resource: pair[0]}.Matches(Request{Resource: pair[1]})).To(Equal(want), "%q", pair)
	}
}

func TestSeedRepeatsEachResourcesDelays(t *testing.T) {
	g, a, b := NewWithT(t), Skew{Seed: 1, Max: time.Hour}.delays(), Skew{Seed: 1, Max: time.Hour}.delays()
	for range 10 {
		b("jobs.batch")
		g.Expect(a("pods")).To(And(Equal(b("pods")), BeNumerically("<", time.Hour)))
	}
	g.Expect(Skew{Seed: 1}.delays()("pods")).NotTo(Equal(Skew{Seed: 2}.delays()("pods")))
}

func FuzzParseRequest(f *testing.F) {
	for line := range requests {
		_, target, _ := strings.Cut(line, " ")
		path, query, _ := strings.Cut(target, "?")
		f.Add(path, query)
	}
	f.Fuzz(func(t *testing.T, path, query string) {
		r := parseRequest("GET", &url.URL{Path: path, RawQuery: query})
		if r.IsWrite() || !strings.Contains(path, r.Namespace) || !(Match{r.Verb, r.Resource, r.Namespace, r.Name}).Matches(*r) {
			t.Errorf("%q?%q gave %+v", path, query, r)
		}
	})
}
