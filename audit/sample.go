package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/search"
)

// obstacle is why a sample cannot be judged. It is not the operator's fault.
type obstacle string

func (o obstacle) Error() string { return string(o) }

// plainRuns is how often the plain sample is played, to learn what differs by chance.
const plainRuns = 3

// survey tries the sample as it is. If that does not work, its one case shows why, and it has no others.
func (s *subject) survey(ctx context.Context, lab *search.Lab) (works bool, err error) {
	if err := s.learn(ctx, lab); err != nil {
		return false, err
	}
	if s.missing, err = s.findMissingWebhooks(ctx, lab.Cluster()); err != nil {
		return false, err
	}
	r, step := s.first, s.createStep()
	var t *trouble
	if len(r.Failures) == 0 {
		t = s.troubleIn(lab, r, step)
	}
	idle := len(r.Failures) == 0 && len(s.children(r, step)) == 0
	switch {
	case errors.Is(r.Err, search.ErrDisagree):
		return false, obstacle("two runs of it end with different objects, so add a Mask to Ignore: " + r.Failures[0].Text)
	case len(s.Others) > 0 && idle && (t != nil || s.objection(r, step, s.key, nil) != ""):
		s.Needs, s.Others = slices.Concat(s.Needs, s.Others), nil
		return s.survey(ctx, lab)
	case (len(r.Failures) > 0 || t != nil) && s.missing.mutating:
		return false, obstacle("it fails without the operator's webhooks, which the cluster does not call; install their configurations")
	case len(r.Failures) > 0:
		return false, nil
	case t != nil && t.lacks != "":
		return false, obstacle(fmt.Sprintf("the operator needs %s: %s", t.lacks, t.Text))
	case t != nil && !t.refused && !s.hasNodes && hasWorkloads(r):
		s.waiting = true
		s.coverage.say("Failing reconciles of %s were not judged, since they may wait for pods, and the cluster has no nodes: %s.", s.Name, t.Text)
	case t != nil && !t.refused && idle && strings.Contains(t.message, "not found"):
		return false, obstacle("it refers to something that is not among the samples: " + t.Text)
	case t != nil:
		return false, nil
	case len(operatorChanges(r, step)) == 0 && !r.Steps[step].Watched.Has(s.key.Resource):
		return false, obstacle("the operator does not watch " + s.key.Resource + ", and has done nothing for it")
	case idle:
		s.coverage.say("The operator makes no object for %s, so few checks apply to it.", s.Name)
	}
	if !s.hasNodes && hasWorkloads(r) {
		s.coverage.say("The cluster has no nodes, so what the operator does once its pods run was not audited.")
	}
	if s.unready, err = s.staysUnready(ctx, lab); err != nil {
		return false, err
	}
	if s.unready {
		s.coverage.say("%s never becomes ready, perhaps for want of running pods or of the application in them, so a change that is not carried out is only a note.", s.Name)
	}
	return true, nil
}

// learn plays the plain sample. Unlike the cases, it has the server refuse unknown fields of a file, as kubectl does.
func (s *subject) learn(ctx context.Context, lab *search.Lab) error {
	s.plain = &search.Baseline{Name: "when created so", Script: s.script(s.Unstructured)}
	runs, err := lab.Learn(ctx, s.plain, plainRuns)
	if err != nil {
		return err
	}
	s.first = runs[len(runs)-1]
	s.coverage.noteRequests(s.first)
	var refusal error
	switch {
	case len(s.first.Failures) > 0:
	case s.first.Skipped:
		refusal = errors.New(strings.TrimPrefix(s.first.Err.Error(), search.ErrSkip.Error()+": "))
	case s.File != "":
		err := lab.Cluster().Client().Create(ctx, s.DeepCopy(), client.DryRunAll, client.FieldValidation("Strict"))
		if apierrors.IsBadRequest(err) {
			refusal = fmt.Errorf("%s: %w", s.Object, err)
		}
	}
	switch {
	case refusal == nil:
		return nil
	case len(s.Others) > 0 && s.first.Skipped:
		s.Needs, s.Others = slices.Concat(s.Needs, s.Others), nil
		return s.learn(ctx, lab)
	case s.Unlisted:
		return obstacle("its kustomization leaves it out, and the server refuses " + refusal.Error())
	}
	return fmt.Errorf("the server refuses %w", refusal)
}

// sampleCase is the check of the sample as it is. It judges the survey's run, so that a failure that comes only sometimes is not lost.
func (s *subject) sampleCase() search.Case {
	return s.newCase("the sample", "create", s.title()+" is created", func(s *subject, _ context.Context, lab *search.Lab) (search.Outcome, error) {
		r := s.first
		if outcome, is := unfinished(r); is {
			return outcome, nil
		}
		if t := s.troubleIn(lab, r, r.Last()); t != nil {
			return found(r, s.blame(t)), nil
		}
		return found(r, s.staleStatus(r, r.Last())), nil
	})
}
