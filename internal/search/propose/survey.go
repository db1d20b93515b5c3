package propose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/search/confirm"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/played"
)

// obstacle is why a sample cannot be judged. It is not the operator's fault.
type obstacle string

func (o obstacle) Error() string { return string(o) }

const errUnwatched = obstacle("the operator does not watch")

// surveyNext tries the next source as it is. It returns nil for one that is not wanted, or that cannot be judged.
func (a *Audit) surveyNext(ctx context.Context, b Bench) (*subject, error) {
	source, chosen := a.Sources[a.surveyed], 0
	for _, s := range a.subjects {
		if s.Object.Kind() == source.Object.Kind() {
			chosen++
		}
	}
	if a.surveyed++; !b.names(source) && (b.Replay != "" || source.Found && (chosen >= samplesPerKind || a.unwatched.Has(source.Object.Resource))) {
		return nil, nil
	}
	// The first samples of the kinds may take two thirds of the budget, and the second ones come only if a third is not yet spent.
	if !b.names(source) && source.Found && a.Limit == 0 && a.spent > float64(samplesPerKind-chosen)*caseBudget/3 {
		a.unaffordable++
		return nil, nil
	}
	logs.Info(ctx, "trying a sample", "sample", source.Name)
	s, err := a.survey(ctx, b, source)
	a.spent++ // also for one that is passed over
	switch {
	case errors.As(err, new(obstacle)) && (source.Found || a.isNeeded(source)):
		a.spent += float64(len(source.Others)) / 2 // it has been tried with each of those
		if errors.Is(err, errUnwatched) {
			a.unwatched.Insert(source.Object.Resource)
		}
		a.passedOver = append(a.passedOver, fmt.Sprintf("%s was passed over: %v", source.Object, err))
	case errors.As(err, new(obstacle)):
		a.cannotJudge("%s could not be judged: %v", source.Object, err)
	case err != nil:
		return nil, err
	default:
		a.subjects = append(a.subjects, s)
		a.remarkOn(s)
		return s, nil
	}
	return nil, nil
}

// isNeeded reports whether a sample is there for the sake of another.
func (a *Audit) isNeeded(source Source) bool {
	return slices.ContainsFunc(a.Sources, func(other Source) bool {
		return slices.ContainsFunc(other.Needs, func(need plan.Object) bool { return need.Key() == source.Object.Key() })
	})
}

// notFound matches the API's error for an object that does not exist.
var notFound = regexp.MustCompile(`\S+ "[^"]+" not found`)

func (a *Audit) survey(ctx context.Context, b Bench, source Source) (*subject, error) {
	sample := source.Sample
	sample.Pods, sample.NeedsNodes = cmp.Or(sample.Pods, plan.PodsRun), b.Lab.HasNodes()
	q := b.Archive.Inquire(ctx, b.Lab, creation(&sample))
	x, step := q.Survey(sample.Creating(), 1), sample.CreateStep()
	if q.Err != nil {
		return nil, q.Err
	}
	sample.UncalledMutating, sample.UncalledValidating = a.Uncalled(sample.Object)
	if why, lacksNodes := troubleWithPods(x), !b.Lab.HasNodes() && needsNodes(x); sample.Pods == plan.PodsRun && (why != "" || lacksNodes) {
		if lacksNodes {
			logs.Info(ctx, "starting a simulated node, since the sample needs pods or storage")
			err := b.Lab.AddNodes(ctx)
			if err == nil {
				return a.survey(ctx, b, source)
			}
			why = "no nodes could be started: " + err.Error()
		}
		if x.HasWorkloads() {
			a.Say("What the operator does once the pods of %s run was not audited, since %s.", sample.Name, why)
		}
		source.Pods = plan.PodsHeld
		return a.survey(ctx, b, source)
	}
	if granted, err := a.surveyGranted(ctx, b, source, x); granted != nil || err != nil {
		return granted, err
	}
	for i := 0; source.Found && i < len(mends); i++ {
		if mended, applies := mends[i](source, x); applies {
			return a.survey(ctx, b, mended)
		}
	}
	isIdle := len(x.Run.Failures) == 0 && len(x.Children(step)) == 0
	condition, ready := facts.Readiness(x.Sample(step))
	// A webhook that refuses the sample for want of another object names that one's kind.
	isWanted := func(other plan.Object) bool {
		return strings.Contains(strings.ToLower(x.Run.Skipped), strings.ToLower(other.Kind()))
	}
	objects := slices.ContainsFunc(source.Others, isWanted) || x.HasTrouble(step) || len(x.Warnings(step)) > 0 || condition != "" && !ready
	if len(source.Others) > 0 && isIdle && objects {
		accompanied := source
		accompanied.Needs, accompanied.Others = slices.Concat(source.Needs, source.Others), nil
		// If the others do not help, their own troubles are no reason against the sample.
		if s, err := a.survey(ctx, b, accompanied); !errors.As(err, new(obstacle)) && (err != nil || s.plain.Run.Passed(s.CreateStep()-1)) {
			return s, err
		}
	}
	if plainer, err := a.surveyPlainer(ctx, b, source, x); plainer != nil || err != nil || q.Err != nil {
		return plainer, cmp.Or(err, q.Err)
	}
	if err := obstacleIn(x, isIdle); err != nil {
		return nil, err
	}
	if why := whyUnusable(source, x, isIdle); why != "" {
		return nil, obstacle(fmt.Sprintf("the operator cannot use it, and fails with: %.300s", x.Hider.Hide(why)))
	}
	if lighter, err := a.surveyLighter(ctx, b, source, x); lighter != nil || err != nil {
		return lighter, err
	}
	if x.Run.IsSound() {
		x = q.Survey(sample.Creating(), evidence.UsualRuns)
	}
	for n := 0; x.Run.IsSound() && n < evidence.UsualRuns; n++ {
		if odd := describeOddities(q.Nth(x.Plan, n)); odd != "" {
			return nil, obstacle("two runs of it end with different objects, so add a Mask to Ignore: " + odd)
		}
	}
	if x.Run.IsSound() && x.Run.Blind {
		if err := hiddenFailure(q); err != nil {
			return nil, err
		}
	}
	a.noteRequests(q.Evidence)
	s := &subject{Sample: &sample, plain: x}
	s.Cost, s.Worth = s.estimateCost(), s.estimateWorth()
	return s, q.Err
}

// refusedPlaceholder matches the server's refusal of a value that a reader or a template was meant to fill in.
var refusedPlaceholder = regexp.MustCompile(`value: "[^"]*(<[^"]+>|\$\{|\{\{)`)

// testFixture matches the path of a file that a test may have made invalid on purpose.
var testFixture = regexp.MustCompile(`(^|/)(tests?|testdata|e2e)/`)

// whyUnusable returns the error that a sample from a manual is likely to be to blame for, or "". Nobody has vouched for such a sample.
func whyUnusable(source Source, x evidence.Exhibit, isIdle bool) string {
	if !source.Found {
		return ""
	}
	step := x.Case.Sample.CreateStep()
	refused, failing := x.RefusedWrites(step), x.Failing(step)
	for _, write := range refused {
		if refusedPlaceholder.MatchString(write.Request.Message) || testFixture.MatchString(source.Object.File) {
			return write.Request.Message
		}
	}
	if len(refused) == 0 && len(failing) > 0 && (isIdle || source.madeUp > 0 || notFound.MatchString(failing[0].Error)) {
		return failing[0].Error
	}
	return ""
}

// needsNodes reports whether the operator has made a workload or a claim, or has made nothing after it has looked for nodes or storage classes.
func needsNodes(x evidence.Exhibit) bool {
	children := x.Children(x.Case.Sample.CreateStep())
	isClaim := func(key history.Object) bool { return key.Resource == "persistentvolumeclaims" }
	looksForThem := func(r *history.Record) bool {
		return r.Request != nil && r.Actor.Role == history.Operator && (r.Request.Resource == "nodes" || r.Request.Resource == "storageclasses.storage.k8s.io")
	}
	return x.HasWorkloads() || slices.ContainsFunc(children, isClaim) || len(children) == 0 && slices.ContainsFunc(x.Run.Records, looksForThem)
}

// troubleWithPods returns why an operator is better audited with pods that never start, and so have no address, or "".
func troubleWithPods(x evidence.Exhibit) string {
	last := x.Run.Last()
	isDialled := func(pod *unstructured.Unstructured) bool {
		ip, _, _ := unstructured.NestedString(pod.Object, "status", "podIP")
		return ip != "" && slices.ContainsFunc(x.Failing(last), func(o facts.Outcome) bool { return strings.Contains(o.Error, ip+":") })
	}
	switch {
	case len(x.Run.End().Pods(isDialled)) > 0, keepsDialling(x), x.HasWorkloads() && x.HasTrouble(last) && x.OutOfReach(last) != "":
		return "the operator then dials them, and nothing answers; a stand-in in hosts would let it go on"
	case endsWith(x, played.Unsettled):
		return "the operator hangs once they do"
	}
	return ""
}

func endsWith(x evidence.Exhibit, kinds ...played.FailureKind) bool {
	return slices.ContainsFunc(x.Run.Failures, func(f played.Failure) bool { return slices.Contains(kinds, f.Kind) })
}

// keepsDialling reports whether a run has ended because the operator does not rest while the fence refuses its dials.
func keepsDialling(x evidence.Exhibit) bool {
	return endsWith(x, played.Unsettled, played.Looping) && x.OutOfReach(x.Run.Last()) != ""
}

// obstacleIn returns what keeps the first run of a sample from showing anything about the operator, or nil.
func obstacleIn(x evidence.Exhibit, isIdle bool) error {
	s := x.Case.Sample
	step := s.CreateStep()
	switch {
	case x.Run.Skipped != "":
		return obstacle("the server refuses " + x.Hider.Hide(x.Run.Skipped))
	case s.UncalledMutating && (!x.Run.IsSound() || x.HasTrouble(step)):
		return obstacle("it fails without the operator's webhooks, which the cluster does not call; install their configurations")
	case keepsDialling(x):
		return obstacle("the operator does not rest while it cannot reach " + x.OutOfReach(x.Run.Last()) + ", for which it can be given a stand-in")
	case !isIdle || len(x.RefusedWrites(step)) > 0:
		return nil
	}
	for _, o := range x.Failing(step) {
		text := fmt.Sprintf("%.300s", x.Hider.Hide(o.Error))
		if lack := facts.Lack(text); lack != "" {
			return obstacle(fmt.Sprintf("the operator needs %s: %s", lack, text))
		} else if notFound.MatchString(text) {
			return obstacle("it refers to something that is not among the samples: " + text)
		}
	}
	switch refused := strings.ReplaceAll(x.Hider.Hide(x.Run.RefusedRequests()), "\n", "; "); {
	case x.HasTrouble(step) || len(x.Run.Writes(step)) > 0:
		return nil
	case !slices.Contains(x.Run.Steps[step].Watched, s.Object.Resource):
		return fmt.Errorf("%w %s, and has done nothing for it%s", errUnwatched, s.Object.Resource, refused)
	default:
		return obstacle("the operator has done nothing for it" + refused)
	}
}

// loggedError matches the keys with which controller-runtime logs the error of a reconcile, as JSON or as text.
var loggedError = regexp.MustCompile(`\breconcileID\b.*\berr(or)?"?[:=]|\berr(or)?"?[:=].*\breconcileID\b`)

// hiddenFailure keeps a binary without the agent from passing, if it logs an error each time that it reconciles the sample again.
// No finding rests on a log, since a log does not say how a reconcile has ended.
func hiddenFailure(q *confirm.Inquiry) error {
	s := q.Case.Sample
	p := s.Creating().Then(s.Resyncing(1), s.Resyncing(1))
	p.KeepsLog = true
	r, line := q.First(p).Run, ""
	for step := s.CreateStep() + 1; step <= len(p.Steps); step++ {
		if !r.Passed(step) || !slices.ContainsFunc(r.Steps[step].Log, loggedError.MatchString) {
			return nil
		}
		line = r.Steps[step].Log[slices.IndexFunc(r.Steps[step].Log, loggedError.MatchString)]
	}
	return obstacle(fmt.Sprintf("its reconciles seem to fail, which only the agent could confirm; give the operator as a package. It logs: %.400s", q.Hider.Hide(line)))
}

// remarkOn says what limits the audit of a sample.
func (a *Audit) remarkOn(s *subject) {
	a.remarkOnGrants(s)
	if !s.plain.Run.IsSound() {
		a.cannotJudge("%s fails as it is, so nothing else was tried with it", s.Name)
		return
	}
	if s.plain.Run.Blind {
		a.Say("The operator is a binary without the agent, so its failing reconciles and recovered panics cannot be seen.")
	}
	if s.UncalledMutating || s.UncalledValidating {
		a.Say("The operator has webhooks for %s that the cluster does not call, so specs that they might fill in or refuse were not judged.", s.Object.Resource)
	}
	if len(s.plain.Children(s.CreateStep())) == 0 {
		a.Say("The operator makes no object for %s, so few rules apply to it.", s.Name)
	} else if why := s.plain.Unready(); why != "" {
		a.Say("%s never becomes ready, since %s. A child that follows no change at all is then only a note.", s.Name, why)
	}
}
