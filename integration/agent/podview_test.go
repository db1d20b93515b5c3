package agent

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/examples/api"
	widgets "github.com/steadyenv/steadyenv/examples/api/v1"
	"github.com/steadyenv/steadyenv/explore"
	"github.com/steadyenv/steadyenv/framework"
	"github.com/steadyenv/steadyenv/operator"
)

func TestPathsLeadToOurFiles(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	NewWithT(t).Expect(os.WriteFile(filepath.Join(dir, "a"), []byte("mounted"), 0o600)).To(Succeed())
	s := newStage(t, operator.Command{Namespace: "toys", Args: []string{"--certs=/etc/toy/certs"}, Mounts: map[string]string{
		"/tmp/": dir, "/etc/toy": dir, "/etc/toy/one.conf": filepath.Join(dir, "a"), "/etc/toy/certs": "$(STEADYENV_WEBHOOK_CERT_DIR)",
	}})
	for _, path := range []string{"/tmp/a", "/etc/toy/a", "/etc/toy/one.conf"} {
		s.Expect(s.ask("reads", path)).To(Equal("mounted"), path)
	}
	s.Expect(s.ask("reads", "/etc/toya")).To(ContainSubstring("no such file"))
	s.Expect(s.ask("reads", "/var/run/secrets/kubernetes.io/serviceaccount/namespace")).To(Equal("toys"))
	s.skip(day) // a certificate watcher that finds no files gives up after 10 s, and ends the process
	s.Expect(s.ask("", "")).To(Equal("done"))
}

func TestCopiesWithFixedPortsRunSideBySide(t *testing.T) {
	t.Parallel()
	s := newStage(t, operator.Command{})
	s.Expect(s.ask("calls", "http://localhost:8081/readyz")).To(Equal("ok"), "its own fixed port leads to the free one")
	other := s.start(t, operator.Command{})
	s.Expect(s.settle()).To(Succeed())
	s.Expect(other.Address(8080)).To(SatisfyAll(HavePrefix("127.0.0.1:"), Not(Equal(s.toy.Address(8080)))))
	s.Expect(http.Get("http://" + other.Address(8080) + "/metrics")).To(HaveHTTPStatus(http.StatusOK))
}

func TestAProgramThatExitsOnceItHasMadeItsSecretIsStartedAgain(t *testing.T) {
	t.Parallel()
	t.Run("before it is ready", func(t *testing.T) {
		s := newStage(t, operator.Command{Args: []string{"--set-up"}})
		s.Expect(s.ask("", "")).To(Equal("done"))
	})
	t.Run("as the leader", func(t *testing.T) {
		s := newStage(t, operator.Command{Args: []string{"--elect"}})
		s.Expect(s.ask("exits after its first Secret", "0")).To(Equal("done"))
		s.Expect(s.toy.Restarts()).To(Equal(1))
	})
}

func TestOtherExitsAreFailures(t *testing.T) {
	t.Parallel()
	for habit, status := range map[string]string{"exits after its first Secret": "1", "exits after its first account": "0"} {
		t.Run(habit, func(t *testing.T) {
			s := newStage(t, operator.Command{})
			s.create(request("last", habit, status))
			s.Eventually(s.toy.Err, "1m").Should(MatchError(ContainSubstring("exit status " + status)))
		})
	}
}

func TestWebhooksNeedNoArguments(t *testing.T) {
	t.Parallel()
	g, cmd := NewWithT(t), operator.Command{Dir: "../../examples", Package: "./cmd"}
	g.Expect(operator.Build(t.Context(), cmd)).To(Succeed())
	c := framework.Start(t, cluster.Config{Env: &envtest.Environment{
		Scheme:                api.Scheme(),
		CRDDirectoryPaths:     []string{"../../examples/config/crd/bases"},
		WebhookInstallOptions: envtest.WebhookInstallOptions{Paths: []string{"../../examples/config/webhook"}},
	}})
	op := framework.ExecOperator(t, c, cmd)
	framework.FastForward(t, 400*day, c)
	g.Expect(c.Client().Create(t.Context(), &widgets.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "a"}})).To(Succeed())
	framework.Settle(t, c)
	g.Expect(op.Writes()).NotTo(BeEmpty())
}

func TestOnlyASearchGetsKeysThatSharePrimes(t *testing.T) {
	t.Parallel()
	s := newStage(t, operator.Command{})
	s.Expect(s.ask("makes keys", "")).To(Equal("6 keys, with shared primes: false"))
	s.Expect(s.toy.Stop(s.ctx)).To(Succeed())
	s.Expect(s.cluster.Reset(s.ctx)).To(Succeed())

	ask := func(ctx context.Context, cl client.Client) error {
		return cl.Create(ctx, request("a", "makes keys", ""))
	}
	var outcomes []string
	_, err := explore.Run(s.ctx, s.cluster, explore.Scenario{
		Command: operator.Command{Package: toyPackage}, Steps: []explore.Step{ask}, MaxTrials: 1,
		Check: func(context.Context, client.Client) error {
			outcomes = append(outcomes, s.outcome("a"))
			return nil
		},
	})
	s.Expect(outcomes, err).To(HaveEach("6 keys, with shared primes: true"))
}
