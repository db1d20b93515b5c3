package integration

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/framework/gomegaenv"
	"github.com/steadyenv/steadyenv/operator"
)

// createAside writes from another goroutine, so that the write is not that of the poll which asks for it.
func createAside(c *cluster.Cluster, obj client.Object) error {
	created := make(chan error)
	go func() { created <- c.Client().Create(context.Background(), obj) }()
	return <-created
}

func TestAWakingWaitIsNotWokenByItsOwnWrites(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	startOperator(t, c, operator.Config{Setup: echo(nil)})
	polls := 0
	gomegaenv.Wrap(t, NewGomega(func(string, ...int) {}), c).Eventually(func() bool {
		polls++
		g.Expect(c.Client().Create(ctx, configMap(fmt.Sprint("nudge-", polls)))).To(Succeed())
		return false
	}, 2*time.Second, time.Hour).Should(BeTrue())
	g.Expect(polls).To(BeNumerically("<=", 2))
}

func TestUntil(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	startOperator(t, c, operator.Config{Setup: echo(nil)})
	g.Expect(c.Client().Create(ctx, configMap("a"))).To(Succeed())
	g.Expect(cluster.Until(ctx, func(context.Context) error { return get(c.Client(), secret("a"))() }, c)).To(Succeed())

	// Each look makes a write. At four looks a second, the default deadline would come after 240 of them.
	looks := 0
	g.Expect(cluster.Until(ctx, func(ctx context.Context) error {
		looks++
		if looks > 300 {
			return nil
		}
		return errors.Join(errors.New("not yet"), createAside(c, account(fmt.Sprint("look-", looks))))
	}, c)).To(Succeed())

	outside := 0
	g.Expect(cluster.Until(ctx, func(context.Context) error {
		outside++
		if outside < 6 {
			return errors.New("not yet")
		}
		return nil
	}, c)).To(Succeed(), "it also looks without a write")

	last := errors.New("the last error")
	g.Expect(cluster.Until(briefly(t), func(context.Context) error { return last }, c)).To(And(MatchError(last), MatchError(context.DeadlineExceeded)))
	g.Expect(cluster.Until(ctx, nil, c)).To(failWith("nil"))
}

// If each delay had to run out, the rounds would outlast the deadline.
func TestAWakingWaitCutsBatchingShort(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	startOperator(t, c, operator.Config{Setup: echo(batching(4*time.Second, controller.Options{}))})
	waking := gomegaenv.Wrap(t, g, c)
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for i := range 20 {
		name := fmt.Sprint("batched-", i)
		g.Expect(c.Client().Create(ctx, configMap(name))).To(Succeed())
		waking.Eventually(ctx, get(c.Client(), secret(name))).WithPolling(time.Hour).Should(Succeed())
	}
}

func TestEventuallyWakesOnWrites(t *testing.T) {
	g, ctx, c := borrow(t, plainPool)
	var message string
	var file string
	waking := gomegaenv.Wrap(t, NewGomega(func(m string, skip ...int) {
		message = m
		_, file, _, _ = runtime.Caller(skip[0] + 1)
	}), c)
	// Without a write to wake it, the pause is soon longer than the time-out.
	writing := func() func(Gomega, context.Context, ...string) {
		looks := 0
		return func(g Gomega, _ context.Context, prefix ...string) {
			looks++
			g.Expect(createAside(c, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: prefix[0]}})).To(Succeed())
			g.Expect(looks).To(BeNumerically(">", 20))
		}
	}
	waking.Eventually(writing(), time.Minute, time.Hour, ctx).WithArguments("a-").Should(Succeed())
	waking.Eventually(ctx, writing()).WithTimeout(time.Minute).WithPolling(time.Hour).WithArguments("b-").Should(Succeed())
	g.Expect(message).To(BeEmpty())

	waking.Eventually(func() int { return 1 }, "20ms", "5ms").Should(Equal(2))
	g.Expect(message).To(containAll("Timed out", "to equal"))
	g.Expect(file).To(HaveSuffix("waking_test.go"))
}

// Not parallel: it replaces Gomega's Default.
func TestWakeOnWritesEndsWithItsTest(t *testing.T) {
	g, c, before, test := NewWithT(t), framework.Take(t, plainPool), Default, newFakeT(t, "wakes")
	gomegaenv.WakeOnWrites(test, c)
	RegisterTestingT(t)
	looks := 0
	Eventually(func() (int, error) {
		looks++
		return looks, createAside(c, secret(fmt.Sprint("look-", looks)))
	}).WithPolling(time.Hour).Should(Equal(20))
	g.Expect(test.end()).To(BeEmpty())
	g.Expect(Default).To(BeIdenticalTo(before))
}
