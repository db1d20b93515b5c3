package integration

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
)

// cloud is a fake that makes a bucket for each POST.
type cloud struct {
	mu      sync.Mutex
	buckets []string
}

func (f *cloud) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch name := req.FormValue("name"); {
	case name == "boom":
		panic("boom in the fake")
	case req.Method == http.MethodPost:
		f.buckets = append(f.buckets, name)
	case !slices.Contains(f.buckets, name):
		w.WriteHeader(http.StatusNotFound)
	}
}

func (f *cloud) takeBuckets() (buckets []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	buckets, f.buckets = f.buckets, nil
	return buckets
}

func callCloud(ctx context.Context, method, url, name string) error {
	req := must(http.NewRequestWithContext(ctx, method, url+"/v1/buckets?name="+name, nil))
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("the cloud answered %s", resp.Status)
	}
	return nil
}

// bucketMaker makes a bucket for each ConfigMap, and notes that in a Secret. Unless it is careful, it does not look for the bucket first.
func bucketMaker(url string, careful bool) setup {
	return controlling(nil, func(ctx context.Context, cl client.Client, name string) (reconcile.Result, error) {
		if get(cl, secret(name))() == nil || get(cl, configMap(name))() != nil {
			return reconcile.Result{}, nil
		}
		if !careful || callCloud(ctx, http.MethodGet, url, name) != nil {
			if err := callCloud(ctx, http.MethodPost, url, name); err != nil {
				return reconcile.Result{}, err
			}
		}
		return ensure(ctx, cl, secret(name))
	})
}

func TestFaultsApplyToAStandIn(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	fake := &cloud{}
	service := framework.StandIn(t, c, fake)
	op := startOperator(t, c, operator.Config{Setup: bucketMaker(service.URL(), false)})
	creates := fault.Match{Verb: "create", Name: "/v1/buck*"}
	for _, s := range []struct {
		name    string
		target  fault.Target
		fault   fault.Fault
		buckets int
	}{
		{"refused", service, fault.Fail{Match: creates, Code: http.StatusServiceUnavailable, Times: 2}, 1},
		{"lost", service, fault.DropReply{Match: creates, Times: 1}, 2},
		{"crashed", service, fault.Crash{Match: creates}, 2},
		{"lost-at-the-operator", op, fault.DropReply{Match: fault.Match{Resource: "stand-in"}, Times: 1, OnlyChanges: true}, 2},
	} {
		framework.Inject(t, s.target, s.fault)
		g.Expect(c.Client().Create(ctx, configMap(s.name))).To(Succeed())
		framework.Settle(t, c)
		g.Expect(fake.takeBuckets()).To(HaveLen(s.buckets), s.name)
	}
	g.Expect(fault.Requests(service)).To(ContainElement(And(HaveField("Path", "/v1/buckets"), HaveField("Code", 503), HaveField("Fault", ContainSubstring("Fail")))))

	// With two operators, only the reconcile's context tells whose call it is.
	other := startOperator(t, c, operator.Config{Setup: parking(0)})
	framework.Create(t, c, configMap("traced"))
	framework.Settle(t, c)
	g.Expect(op.Writes()).To(ContainElement(And(HaveField("Name", "/v1/buckets"), HaveField("Reconcile", ContainSubstring("default/traced")))))
	g.Expect(other.Writes()).To(BeEmpty())
}

func TestAFailedTestTellsOfOutsideServices(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	plain := httptest.NewServer(&cloud{})
	defer plain.Close()
	test := newFakeT(t, "calls")
	test.run(func() {
		service := framework.StandIn(test, c, &cloud{})
		startOperator(test, c, operator.Config{Setup: bucketMaker(service.URL(), false)})
		startOperator(test, c, operator.Config{Setup: reconciling(configMap(""), func(ctx context.Context, _ client.Client, name string) {
			_ = callCloud(ctx, http.MethodGet, plain.URL, name)
		})})
		framework.Create(test, c, configMap("a"))
		framework.Settle(test, c)
		g.Expect(callCloud(ctx, http.MethodGet, service.URL(), "boom")).To(failWith("500"))
	})
	g.Expect(test.end()).To(ConsistOf(ContainSubstring("boom in the fake")))
	g.Expect(test.log.text()).To(containAll("/v1/buckets", "has called "+plain.Listener.Addr().String()))
}
