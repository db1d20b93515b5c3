package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/framework"
)

func hasItsSecret(ctx context.Context, r client.Reader, m *corev1.ConfigMap) error {
	if m.Namespace != "default" {
		return nil
	}
	return r.Get(ctx, client.ObjectKeyFromObject(m), &corev1.Secret{})
}

// A ConfigMap or a Secret comes or goes at random, until a ConfigMap lacks its Secret. That lasts for one write.
func TestAlwaysEachFailsAtTheFirstStateThatBreaksIt(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	for seed := range uint64(6) {
		framework.Reset(t, c)
		test, random, exists := newFakeT(t, "each"), rand.New(rand.NewPCG(seed, 0)), map[string]bool{}
		toggle := func(kind, name string) (verb string) {
			obj := map[string]client.Object{"ConfigMap": configMap(name), "Secret": secret(name)}[kind]
			if exists[kind+name] = !exists[kind+name]; exists[kind+name] {
				g.Expect(c.Client().Create(ctx, obj)).To(Succeed())
				return "created"
			}
			g.Expect(c.Client().Delete(ctx, obj)).To(Succeed())
			return "deleted"
		}
		for _, name := range []string{"0", "1"} {
			toggle("Secret", name)
			toggle("ConfigMap", name)
		}
		framework.AlwaysEach(test, c, &corev1.ConfigMap{}, hasItsSecret)
		for {
			kind, name := []string{"ConfigMap", "Secret"}[random.IntN(2)], fmt.Sprint(random.IntN(4))
			if verb := toggle(kind, name); exists["ConfigMap"+name] && !exists["Secret"+name] {
				toggle(kind, name)
				g.Expect(test.end()).To(ConsistOf(containAll(fmt.Sprintf("test %s %s default/%s", verb, kind, name), "for default/"+name)), "seed %d", seed)
				break
			}
		}
	}
}

func TestAlwaysEachChecksOnlyWhatAChangeConcerns(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	test, calls := newFakeT(t, "counts"), 0
	framework.AlwaysEach(test, c, &corev1.ConfigMap{}, func(ctx context.Context, r client.Reader, m *corev1.ConfigMap) error {
		if m.Namespace == "default" {
			calls++
		}
		return hasItsSecret(ctx, r, m)
	})
	for i := range 20 {
		framework.Create(test, c, secret(fmt.Sprint(i)), configMap(fmt.Sprint(i)))
	}
	g.Expect(test.end()).To(BeEmpty())
	g.Expect(calls).To(Equal(20))

	test = newFakeT(t, "lists, after a Reset")
	framework.AlwaysEach(test, c, &corev1.Namespace{}, func(ctx context.Context, r client.Reader, _ *corev1.Namespace) error {
		return atMostOneSecret(ctx, r)
	})
	framework.Reset(test, c)
	framework.Create(test, c, secret("a"), secret("b"))
	g.Expect(test.end()).To(ConsistOf(containAll("created Secret default/b", "for default: there are 2")))

	test = newFakeT(t, "from the start")
	g.Expect(c.Client().Create(ctx, configMap("alone"))).To(Succeed())
	framework.AlwaysEach(test, c, &corev1.ConfigMap{}, hasItsSecret)
	g.Expect(test.end()).To(ConsistOf(ContainSubstring("from the start: for default/alone")))
}
