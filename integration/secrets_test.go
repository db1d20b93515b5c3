package integration

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
)

const madeUpPassword = "made-up-pw-7431"

func TestAnExitedBinarysOutputHasNoSecret(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	login := &corev1.Secret{ObjectMeta: named("default", "login"), StringData: map[string]string{"key": "BEGIN\n" + madeUpPassword + "\nEND\n"}}
	g.Expect(c.Client().Create(ctx, login)).To(Succeed())
	g.Expect(c.Client().Delete(ctx, login)).To(Succeed())
	quotes := `printf 'cannot parse BEGIN\n` + madeUpPassword + `\nEND\n\033[2J'; exit 1`
	isClean := And(failWith("cannot parse", "(a secret)", `\x1b[2J`), Not(failWith(madeUpPassword)))

	g.Expect(second(operator.Exec(ctx, c, operator.Command{Path: script(t, quotes)}))).To(isClean)

	now := t.TempDir() + "/now"
	p := must(operator.Exec(ctx, c, operator.Command{
		Path: script(t, fmt.Sprintf("until [ -e %s ]; do sleep 0.05; done; %s", now, quotes)), NoProbe: true, StableFor: 1,
	}))
	defer func() { _ = p.Stop(ctx) }()
	g.Expect(os.WriteFile(now, nil, 0o600)).To(Succeed())
	g.Eventually(p.Err).Should(isClean)
}

func TestAnOperatorsLinesHaveNoSecret(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	login := &corev1.Secret{ObjectMeta: named("default", "login"), Data: map[string][]byte{"key": []byte(madeUpPassword)}}
	g.Expect(c.Client().Create(ctx, login)).To(Succeed())
	ctx, log := logged(ctx)
	op := must(operator.Start(ctx, c, operator.Config{Setup: reconciling(&corev1.Secret{}, func(ctx context.Context, _ client.Client, _ string) {
		logr.FromContextOrDiscard(ctx).WithValues("data", login.Data).Error(fmt.Errorf("bad %q", madeUpPassword), "tried "+madeUpPassword, "secret", login, "port", 5432)
	})}))
	defer func() { _ = op.Stop(ctx) }()
	g.Eventually(log.text).Should(containAll("tried (a secret)", `"port"=5432`))
	g.Expect(log.text()).NotTo(MatchRegexp(madeUpPassword + "|109 97 100"))
}

func TestAGoroutinesPanicHasNoSecret(t *testing.T) {
	g, _, c := borrow(t, plainPool)
	test := newFakeT(t, "goroutine")
	framework.Create(test, c, &corev1.Secret{ObjectMeta: named("default", "login"), StringData: map[string]string{"key": madeUpPassword}})
	test.run(func() { framework.Go(test, func(context.Context) { panic("cannot use " + madeUpPassword) }).Wait() })
	g.Expect(test.end()).To(ConsistOf(ContainSubstring("cannot use (a secret)")))
}
