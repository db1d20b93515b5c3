package integration

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/internal/testkit"
)

type crd = apiextensionsv1.CustomResourceDefinition

const group = "test.steadyenv.io"

func fromFile(crds ...*crd) (out []crdinstall.CRD) {
	for _, c := range crds {
		out = append(out, crdinstall.CRD{Object: c, Origin: "crds/" + c.Spec.Names.Plural + ".yaml"})
	}
	return out
}

func storedCRD(c *cluster.Cluster, name string) (*unstructured.Unstructured, error) {
	u := &unstructured.Unstructured{}
	u.SetGroupVersionKind(apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition"))
	return u, c.Client().Get(context.Background(), key("", name), u)
}

// expectWatchable fails on the 429 with which a cache that is still filling answers.
func expectWatchable(t *testing.T, cfg *rest.Config, c *crd) {
	t.Helper()
	for _, v := range c.Spec.Versions {
		stream, err := clientset(t, cfg).RESTClient().Get().AbsPath("apis", c.Spec.Group, v.Name, c.Spec.Names.Plural).
			Param("watch", "true").MaxRetries(0).Stream(t.Context())
		NewWithT(t).Expect(err).NotTo(HaveOccurred())
		_ = stream.Close()
	}
}

func TestInstallGoesOneAtATime(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	proxy := framework.Proxy(t, c.RESTConfig())
	crds := []*crd{testkit.HugeCRD(group, "Huge"), testkit.CRD(group, "Second", "v1", "v2"), testkit.CRD("other."+group, "Third")}
	ctx, log := logged(ctx)
	g.Expect(crdinstall.Install(ctx, proxy.RESTConfig(), fromFile(crds...), crdinstall.Options{})).To(Succeed())
	returned := time.Now()

	var steps []string
	for _, r := range proxy.Requests() {
		if r.Verb == "create" && r.Code == 201 {
			steps = append(steps, "create "+r.Name)
		} else if r.Verb == "watch" && r.Code == 200 && strings.Contains(r.Resource, group) {
			steps = append(steps, "watch "+r.Resource)
		}
	}
	var want []string
	for _, one := range crds {
		want = append(want, "create "+one.Name, "watch "+one.Name)
		expectWatchable(t, c.RESTConfig(), one)
		g.Expect(c.Client().Create(ctx, testkit.Object(one, "default", "first"))).To(Succeed())
	}
	g.Expect(slices.Compact(steps)).To(Equal(want))
	g.Expect(log.text()).To(containAll("CRD 1 of 3", "CRD 3 of 3", "elapsed"))

	// The server delays creates while this is under two seconds old.
	conditions, _, _ := unstructured.NestedSlice(must(storedCRD(c, crds[2].Name)).Object, "status", "conditions")
	g.Expect(conditions).To(ContainElement(And(HaveKeyWithValue("type", "Established"),
		HaveKeyWithValue("lastTransitionTime", WithTransform(func(s string) time.Time { return must(time.Parse(time.RFC3339, s)) },
			BeTemporally("<=", returned.Add(-2*time.Second)))))))
}

func TestInstallUpdates(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	first := testkit.CRD(group, "Changing")
	g.Expect(c.InstallCRDs(ctx, crdinstall.Objects(first))).To(Succeed())
	before := must(storedCRD(c, first.Name)).GetResourceVersion()
	g.Expect(c.InstallCRDs(ctx, crdinstall.Objects(first))).To(Succeed())
	g.Expect(must(storedCRD(c, first.Name)).GetResourceVersion()).To(Equal(before))

	second := first.DeepCopy()
	second.Spec.Versions[0].Schema.OpenAPIV3Schema.Required = []string{"size"}
	g.Expect(c.InstallCRDs(ctx, crdinstall.Objects(second))).To(Succeed())
	g.Expect(c.Client().Create(ctx, testkit.Object(second, "default", "first"))).To(failWith("size", "Required"))
}

func TestInstallRetriesWhatCanHeal(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	create := fault.Match{Verb: "create", Resource: "customresourcedefinitions"}
	for i, f := range []fault.Fault{
		fault.Fail{Match: create, Code: 429, Times: 2},
		fault.Fail{Match: create, Code: 503, Times: 2},
		fault.Fail{Match: create, Code: 504, Times: 1},
		fault.Fail{Match: create, Code: 500, Message: "etcdserver: request timed out", Times: 1},
		fault.DropReply{Match: create, Times: 1},
		fault.DropReply{Match: fault.Match{Verb: "update"}, Times: 1},
		fault.Fail{Match: fault.Match{Verb: "watch"}, Code: 503, Times: 2},
		fault.Partition{},
	} {
		t.Run(fmt.Sprintf("%T-%d", f, i), func(t *testing.T) {
			proxy := framework.Proxy(t, c.RESTConfig())
			injection := framework.Inject(t, proxy, f)
			if _, lasting := f.(fault.Partition); lasting {
				framework.Go(t, func(ctx context.Context) {
					g.Expect(injection.WaitHit(ctx)).To(Succeed())
					g.Expect(injection.Remove(ctx)).To(Succeed())
				})
			}
			one := testkit.CRD(group, fmt.Sprintf("Retry%c", 'A'+i))
			ctx, log := logged(ctx)
			g := NewWithT(t)
			g.Expect(crdinstall.Install(ctx, proxy.RESTConfig(), fromFile(one), crdinstall.Options{})).To(Succeed())
			g.Expect(log.text()).To(containAll("retrying", one.Name))
			g.Expect(c.Client().Create(ctx, testkit.Object(one, "default", "first"))).To(Succeed())
		})
	}
}

// Stock envtest gives up on the same single fault.
func TestStockDoesNotRetry(t *testing.T) {
	g, _, c := borrow(t, plainPool)
	proxy := framework.Proxy(t, c.RESTConfig())
	framework.Inject(t, proxy, fault.Fail{Match: fault.Match{Verb: "create"}, Code: 503, Times: 1})
	_, err := envtest.InstallCRDs(own(t, proxy.RESTConfig()), envtest.CRDInstallOptions{CRDs: []*crd{testkit.CRD(group, "Stock")}})
	g.Expect(err).To(failWith("unable to create CRD"))
}

func TestInstallRefusesWhatCannotHeal(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	install := func(cfg *rest.Config, one *crd) error {
		return crdinstall.Install(ctx, cfg, fromFile(one), crdinstall.Options{})
	}
	invalid := testkit.CRD(group, "Invalid")
	invalid.Spec.Versions[0].Schema.OpenAPIV3Schema.Type = "thing"
	g.Expect(install(c.RESTConfig(), invalid)).To(failWith(invalid.Name, "crds/invalids.yaml", "1 attempt:", `"thing"`))

	g.Expect(install(c.RESTConfig(), testkit.CRD(group, "Rival"))).To(Succeed())
	clash := testkit.CRD(group, "Clash")
	clash.Spec.Names.Kind = "Rival"
	g.Expect(install(c.RESTConfig(), clash)).To(failWith(clash.Name, "clash", "NamesAccepted=False", "1 attempt:"))
	g.Eventually(func() error { return second(storedCRD(c, clash.Name)) }).Should(beNotFound())

	nobody := c.RESTConfig()
	nobody.Impersonate.UserName = "nobody"
	g.Expect(install(nobody, testkit.CRD(group, "Denied"))).To(failWith("forbidden", "1 attempt:"))

	for _, size := range []int{1_700_000, 2_500_000, 3_500_000} {
		large := testkit.CRD(group, "Large")
		large.Spec.Versions[0].Schema.OpenAPIV3Schema.Description = strings.Repeat("x", size)
		g.Expect(install(c.RESTConfig(), large)).To(failWith("too large for etcd", "1 attempt:"))
	}

	proxy := framework.Proxy(t, c.RESTConfig())
	framework.Inject(t, proxy, fault.Fail{Code: 503})
	err := crdinstall.Install(ctx, proxy.RESTConfig(), fromFile(testkit.CRD(group, "Never")), crdinstall.Options{Timeout: 2 * time.Second})
	g.Expect(err).To(And(MatchError(context.DeadlineExceeded), failWith("nevers", "attempts", "Service Unavailable")))
}

func second[T any](_ T, err error) error { return err }

func TestUninstall(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	free, blocked := testkit.CRD("free."+group, "Free"), testkit.CRD(group, "Blocked")
	g.Expect(c.InstallCRDs(ctx, crdinstall.Objects(free, blocked))).To(Succeed())
	stuck := testkit.Object(blocked, "default", "stuck")
	stuck.SetFinalizers([]string{"test.steadyenv.io/keep"})
	g.Expect(c.Client().Create(ctx, stuck)).To(Succeed())
	g.Expect(c.Client().Create(ctx, testkit.Object(free, "default", "first"))).To(Succeed())

	for range 2 {
		g.Expect(c.UninstallCRDs(ctx, crdinstall.Objects(free))).To(Succeed())
		g.Expect(second(storedCRD(c, free.Name))).To(beNotFound())
		g.Expect(must(clientset(t, c.RESTConfig()).ServerGroups()).Groups).NotTo(ContainElement(HaveField("Name", free.Spec.Group)))
	}
	err := crdinstall.Uninstall(ctx, c.RESTConfig(), fromFile(blocked), crdinstall.Options{Timeout: 2 * time.Second})
	g.Expect(err).To(failWith(blocked.Name, "default/stuck", "test.steadyenv.io/keep"))
}

// A large CRD takes a short cut at Start, which must not show in the result.
func TestStartStoresHugeCRDsAsAPlainInstallDoes(t *testing.T) {
	g, ctx, plain := borrow(t, plainPool)
	huge := testkit.HugeCRD("cut."+group, "Huge")
	c := start(t, cluster.Config{CRDs: []crdinstall.Source{crdinstall.Objects(huge)}})
	expectWatchable(t, c.RESTConfig(), huge)
	g.Expect(plain.InstallCRDs(ctx, crdinstall.Objects(huge))).To(Succeed())
	g.Expect(timeless(must(storedCRD(c, huge.Name)))).To(Equal(timeless(must(storedCRD(plain, huge.Name)))))

	huge.Spec.Versions[1].Schema.OpenAPIV3Schema.XValidations = apiextensionsv1.ValidationRules{{Rule: "self.nonsense"}}
	_, err := cluster.Start(ctx, cluster.Config{Name: "hub", CRDs: []crdinstall.Source{crdinstall.Objects(huge)}})
	g.Expect(err).To(failWith(`"hub"`, "installing CRDs", huge.Name, "nonsense"))
}
