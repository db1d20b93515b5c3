package integration

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/steadyenv/steadyenv/fault"
	"github.com/steadyenv/steadyenv/framework"
)

func TestAFindingCanBePinnedWithACrash(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	op := startOperator(t, c, keyPair(false).Operator)
	framework.Inject(t, op, fault.Crash{Match: fault.Match{Verb: "create", Resource: "secrets", Name: "key"}})
	g.Expect(createApp("1")(ctx, c.Client())).To(Succeed())
	framework.Settle(t, c)
	g.Expect(get(c.Client(), secret("key"))()).To(Succeed())
	g.Expect(get(c.Client(), secret("cert"))()).To(beNotFound())

	g.Expect(c.Client().Delete(ctx, secret("key"))).To(Succeed())
	framework.Settle(t, c)
	g.Expect(get(c.Client(), secret("cert"))()).To(Succeed(), "it runs again, and has crashed only once")
}

func TestATriggerCountsTheWritesThatChangeSomething(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	proxy := framework.Proxy(t, c.RESTConfig())
	cl, updates := clientFor(t, proxy.RESTConfig()), fault.Match{Verb: "update", Resource: "configmaps", Name: "a*p"}
	app := configMap("app")
	update := func(value string) error { return cl.Update(ctx, noted(app, "value", value)) }
	g.Expect(cl.Create(ctx, app)).To(Succeed())

	framework.Inject(t, proxy, fault.At{Match: updates, Nth: 3, Fault: fault.Conflict{Times: 1}})
	for _, value := range []string{"1", "1", "1", "2"} {
		g.Expect(update(value)).To(Succeed())
	}
	g.Expect(update("3")).To(MatchError(apierrors.IsConflict, "a conflict"))
	stored := &corev1.ConfigMap{}
	g.Expect(cl.Get(ctx, key("default", "app"), stored)).To(Succeed())
	g.Expect(stored.ResourceVersion).NotTo(Equal(app.ResourceVersion), "the conflict is a real one")

	app = stored
	framework.Inject(t, proxy, fault.DropReply{Match: updates, OnlyChanges: true})
	g.Expect(update("2")).To(Succeed())
	g.Expect(update("4")).NotTo(Succeed())
}

func TestATriggerCountsReads(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	proxy := framework.Proxy(t, c.RESTConfig())
	cl := clientFor(t, proxy.RESTConfig())
	g.Expect(cl.Create(ctx, configMap("app"))).To(Succeed())

	framework.Inject(t, proxy, fault.At{Match: fault.Match{Verb: "get", Name: "app"}, Nth: 2, Fault: fault.Fail{Match: fault.Match{Name: "app"}, Times: 1}})
	read := get(cl, configMap("app"))
	g.Expect(get(cl, configMap("other"))()).To(beNotFound())
	g.Expect([]error{read(), read(), read()}).To(HaveExactElements(Succeed(), MatchError(apierrors.IsInternalError, "an internal error"), Succeed()))
}
