package agent

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/cluster"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/play"
	"github.com/steadyenv/steadyenv/internal/search/played"
	"github.com/steadyenv/steadyenv/operator"
)

// lineOf returns the place in the toy's habits that has a comment.
func (s *stage) lineOf(comment string) string {
	text, err := os.ReadFile("testdata/toy/habits.go")
	s.Expect(err).To(Succeed())
	before, _, _ := strings.Cut(string(text), comment)
	return fmt.Sprint("habits.go:", strings.Count(before, "\n")+1)
}

func (s *stage) results() (results []history.Result) {
	for _, r := range s.records() {
		if r.Result != nil {
			results = append(results, *r.Result)
		}
	}
	return results
}

func TestTheHistoryHasEachReconcile(t *testing.T) {
	for name, cmd := range variants {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStage(t, cmd)
			s.create(request("a", "requeues", ""))
			s.Expect(s.settle()).To(Succeed())
			s.Expect(s.outcome("a")).To(Equal("1"))
			index := history.Index{Records: s.records()}
			isWrite := func(r *history.Record) bool { return r.Request != nil && r.Request.IsWrite() }
			write := index.Records[slices.IndexFunc(index.Records, isWrite)].Request
			s.Expect(write.Source).To(HaveSuffix(s.lineOf("the line of each outcome")))
			s.Expect(index.At(write.Reconcile).Reconcile.Key).To(Equal("default/a"))
			s.Expect(s.results()).To(Equal([]history.Result{{Reconcile: write.Reconcile, RequeueAfter: day / 24}}))

			s.create(request("b", "sends nonsense", ""))
			s.Expect(s.settle()).To(SatisfyAll(MatchError(operator.ErrFailing), MatchError(apierrors.IsInvalid, "IsInvalid")))
			s.toy.ExpectReconcileError("creating: ")
			s.Expect(s.settle()).To(Succeed())
			s.Expect(s.outcome("a")).To(Equal("1"), "retries move no clock")
		})
	}
}

func TestARecoveredPanicIsReportedOnce(t *testing.T) {
	t.Parallel()
	s := newStage(t, operator.Command{})
	s.Expect(s.ask("gives up", "")).To(BeEmpty())
	s.Expect(s.results()).To(ConsistOf(HaveField("Terminal", true)))

	s.create(request("a", "panics", ""))
	s.Expect(s.settle()).To(MatchError(operator.ErrFailing))
	err := s.toy.Err()
	s.Expect(err).To(SatisfyAll(MatchError(operator.ErrPanic), MatchError(ContainSubstring(s.lineOf("the line of the panic")+"\ngoroutine"))))
	s.Expect(strings.Count(err.Error(), "assignment to entry in nil map")).To(Equal(1))
	s.toy.ExpectReconcileError("nil map")
	tried := len(s.results())
	s.Expect(s.settle()).To(Succeed())
	s.Expect(len(s.results())).To(BeNumerically(">", tried))
	s.Expect(s.toy.Stop(s.ctx)).To(Succeed(), "its retries fail no later test")
}

var idle = operator.Config{Run: func(ctx context.Context, _ *rest.Config) error {
	<-ctx.Done()
	return nil
}}

func TestAProgramBesideTheOperatorMayGoOnFailingAsItDidAtTheStart(t *testing.T) {
	t.Parallel()
	s := newStage(t, operator.Command{})
	s.create(request("a", "sends nonsense", ""))
	pop, err := cluster.PushCheckpoint(s.ctx, s.cluster)
	s.Expect(err).To(Succeed())
	defer pop()
	ask := func(ctx context.Context, _ *cluster.Cluster, cl client.Client) error {
		return cl.Create(ctx, request("b", "fails slowly", ""))
	}
	lab, err := play.Open(s.ctx, s.cluster, play.Config{Operator: play.Operator{Config: idle, Beside: []*operator.Process{s.toy}}, Calls: []play.Call{ask}})
	s.Expect(err).To(Succeed())
	r, err := lab.Play(s.ctx, plan.Plan{Tolerant: true, Steps: []plan.Step{{Action: plan.Call}}}, played.Care{})
	s.Expect(r, err).To(HaveField("Failures", ConsistOf(HaveField("Text", ContainSubstring("at last")))))
	s.Expect(lab.Close(s.ctx)).To(Succeed())
}

func TestAPanicOfAProgramBesideTheOperatorIsAFailureOfTheRun(t *testing.T) {
	t.Parallel()
	s := newStage(t, operator.Command{})
	ask := func(ctx context.Context, _ *cluster.Cluster, cl client.Client) error {
		return cl.Create(ctx, request("a", "panics", ""))
	}
	lab, err := play.Open(s.ctx, s.cluster, play.Config{Operator: play.Operator{Config: idle, Beside: []*operator.Process{s.toy}}, Calls: []play.Call{ask}})
	s.Expect(err).To(Succeed())
	r, err := lab.Play(s.ctx, plan.Plan{Steps: []plan.Step{{Action: plan.Call}}}, played.Care{})
	s.Expect(r, err).To(HaveField("Failures", ConsistOf(HaveField("Source", HaveSuffix(s.lineOf("the line of the panic"))))))
	s.Expect(lab.Close(s.ctx)).To(Succeed())
}

func TestAnInformerSaysWhyItCannotReadItsList(t *testing.T) {
	t.Parallel()
	s := newStage(t, operator.Command{})
	s.create(request("a", "cannot decode", ""))
	s.Expect(s.settle()).To(MatchError(MatchRegexp("sees no namespaces.*a duration has no unit")))
}

func TestAStartFailsOnlyForADenialThatComesAgain(t *testing.T) {
	t.Parallel()
	s, role := newStage(t, operator.Command{}), filepath.Join(t.TempDir(), "role.yaml")
	s.Expect(os.WriteFile(role, []byte(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: toy},
  rules: [{apiGroups: [""], resources: [configmaps], verbs: [list, watch]}]}`), 0o600)).To(Succeed())
	cfg, err := operator.Bind(s.ctx, s.cluster, operator.RBAC{Paths: []string{role}})
	s.Expect(err).To(Succeed())
	_, err = operator.Exec(s.ctx, s.cluster, operator.Command{Package: toyPackage, RESTConfig: cfg, Args: []string{"--await-nodes=1000000"}})
	s.Expect(err).To(MatchError(ContainSubstring("it lacks permissions")))
	patient, err := operator.Exec(s.ctx, s.cluster, operator.Command{Package: toyPackage, RESTConfig: cfg, Args: []string{"--await-nodes=1"}})
	s.Expect(err).To(Succeed())
	s.Expect(patient.Stop(s.ctx)).To(MatchError(ContainSubstring(`cannot list resource "nodes"`)))
}

func TestKeysThatFailInTurnAreSeenToFail(t *testing.T) {
	t.Parallel()
	s := newStage(t, operator.Command{Args: []string{"--client-go", "--backoff=1ms"}, NoProbe: true})
	for _, name := range []string{"a", "b", "c"} {
		s.create(request(name, "fails slowly", ""))
	}
	s.Expect(s.settle()).To(MatchError(operator.ErrFailing))
}
