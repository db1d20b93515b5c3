package audit

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/search"
	"github.com/steadyenv/steadyenv/internal/search/compare"
)

// tryRoutes is the check that a spec ends alike whether it was created so or reached by a change.
// It changes the sample to the variant and back. direct creates the variant, and directRun is a run of that.
func (s *subject) tryRoutes(ctx context.Context, lab *search.Lab, v variant, direct *search.Baseline, directRun *search.Recording) (search.Outcome, error) {
	var halfway *search.Recording
	back := s.step("change it back", change(v.object, s.Unstructured))
	back.Wait = s.finishSoon
	forth := s.step(v.Name, change(s.Unstructured, v.object))
	forth.Wait = func(ctx context.Context, t *search.Trial) (err error) {
		err = s.finishSoon(ctx, t)
		if err == nil {
			halfway, err = t.SoFar(ctx)
		}
		return err
	}
	whole, err := s.play(ctx, lab, s.Unstructured, forth, back)
	if err != nil {
		return search.Outcome{}, err
	}
	if len(whole.Failures) > 0 || halfway == nil {
		outcome, _ := s.judgeSpec(lab, whole, whole.Last(), v, s.first)
		outcome.Story = fmt.Sprintf("%s is changed (%s), and changed back", s.title(), v.Name)
		return outcome, nil
	}
	there, thereMissed := s.judgeRoute(lab, v, halfway, route{from: s.first, direct: direct, directRun: directRun})
	there.Story = fmt.Sprintf("%s is changed: %s", s.title(), v.Name)
	if thereMissed != nil {
		// The way back shows nothing if the change was never carried out.
		if whole, err = s.play(ctx, lab, v.object, back); err != nil {
			return search.Outcome{}, err
		}
	}
	home, homeMissed := s.judgeRoute(lab, v, whole, route{from: directRun, direct: s.plain, directRun: s.first})
	home.Story = fmt.Sprintf("A change to %s is taken back: %s", s.title(), v.Name)
	if latched := s.latched(whole); latched != nil {
		home.Differences, homeMissed = []search.Difference{*latched}, nil
	}
	if s.missing.validating {
		thereMissed, homeMissed = unlessRefusable(thereMissed, homeMissed), unlessRefusable(homeMissed, thereMissed)
	}
	if thereMissed != nil && homeMissed != nil && isFinding(*thereMissed) && thereMissed.Object == homeMissed.Object && thereMissed.Field.Path != "" {
		// Which field it is says little about the cause, if the child follows in neither direction.
		thereMissed.Key = fmt.Sprintf("%s %s does not follow a change", thereMissed.Object.Resource, thereMissed.Object.Name)
		homeMissed = nil
	}
	there.Differences = append(there.Differences, found(nil, thereMissed).Differences...)
	home.Differences = append(home.Differences, found(nil, homeMissed).Differences...)
	return together(home, there), nil
}

// unlessRefusable makes a note of a missed change that a validating webhook might have refused. Those keep a
// field as it is, or a number from going down. They hardly forbid taking away what the operator adds on request.
func unlessRefusable(missed, otherWay *search.Difference) *search.Difference {
	if missed != nil && otherWay == nil && missed.Field.Before == nil {
		return missed
	}
	return note(missed, "some changes are not carried out, and the operator's webhooks, which the cluster does not call, might refuse them")
}

// route is what a change of the spec is judged by.
type route struct {
	// from has created the spec before the change. It is nil if there is no such run.
	from *search.Recording
	// direct creates the spec after the change, and directRun is a run of that.
	direct    *search.Baseline
	directRun *search.Recording
}

// judgeRoute compares the end of a run with the direct way there. missed is what is wrong in the children, if that is a finding.
func (s *subject) judgeRoute(lab *search.Lab, v variant, r *search.Recording, way route) (outcome search.Outcome, missed *search.Difference) {
	directRun := way.directRun
	outcome, works := s.judgeSpec(lab, r, r.Last(), variant{}, directRun)
	now, wanted := stored(r, r.Last(), s.key), stored(directRun, directRun.Last(), s.key)
	if !works || now == nil || wanted == nil || !haveOneSpec(now, wanted) {
		return outcome, nil
	}
	if s.hasNodes && hasUnreadyPods(directRun) && !hasUnreadyPods(s.first) {
		return outcome, nil // a rollout rightly waits for them
	}
	objection := s.objection(r, r.Last(), s.key, directRun)
	missed, kept := s.compareChildren(lab, r, way)
	if missed != nil && missed.Field.Path == "" && !exists(r, missed.Object) && objection == s.objection(r, r.Last()-1, s.key, directRun) {
		objection = "" // it has said that before the change, so it is no reason to go without a child
	}
	switch {
	case objection != "":
		missed, kept = nil, unlessStated(cmp.Or(missed, kept), objection)
	case missed != nil && s.unready:
		missed, kept = nil, note(missed, "some changes are not carried out while the sample is not ready")
	case missed != nil && v.Unfollowed:
		missed, kept = nil, note(missed, "some changes are not carried out, in fields that seem to pause the operator or to count only at creation")
	}
	outcome = found(r, kept)
	if objection == "" && missed == nil && !v.Unfollowed {
		outcome = found(r, kept, s.staleStatus(r, r.Last()))
	}
	outcome.Beside = directRun
	return outcome, missed
}

// haveOneSpec is false where the operator or a webhook has made something else of one of them.
func haveOneSpec(a, b *unstructured.Unstructured) bool {
	return !slices.ContainsFunc(objdiff.Changes(withoutMetadata(a), withoutMetadata(b)), func(f objdiff.Field) bool { return !isOnlyForm(f) })
}

// bookkeeping matches the labels and annotations in which operators count or digest what they have done.
var bookkeeping = regexp.MustCompile(`(?i)(^|\.)(labels|annotations|matchLabels)\..*(revision|generation|resource-?version|hash|checksum|digest|sha\d|last-?applied|restart|timestamp|uid)`)

// compareChildren returns how the children differ from those of the direct way: what is wrong, and what may be so on purpose. Either may be nil.
func (s *subject) compareChildren(lab *search.Lab, r *search.Recording, way route) (wrong, kept *search.Difference) {
	var all []search.Difference
	for _, d := range lab.Compare(way.direct, r, search.Comparison{OtherRoute: true}) {
		resource, path := d.Object.Resource, d.Field.Path
		switch {
		case resource == s.key.Resource || !isFinding(d) || objdiff.Within(path, "status") || strings.HasSuffix(path, "[order]") || bookkeeping.MatchString(path):
		case s.restless.Has(keyOf(d.Object)) || way.onlyRecordsTheChange(lab, d):
		case s.isStalledRollout(d):
			s.coverage.say("Rollouts that the operator steers were not judged, since the cluster has no nodes.")
		case isInRunningWork(d):
			kept = cmp.Or(kept, note(&d, workIsLeft))
		case path == "" && exists(r, d.Object) && (holdsData(resource) || way.hasDrawnSecret(r, d.Object)):
			kept = cmp.Or(kept, note(&d, "volumes, namespaces and generated Secrets stay when they are no longer needed"))
		default:
			all = append(all, d)
		}
	}
	if len(all) == 0 {
		return nil, kept
	}
	// One object that is missing or left over explains many fields that refer to it.
	slices.SortStableFunc(all, func(a, b search.Difference) int {
		return cmp.Compare(min(len(a.Field.Path), 1), min(len(b.Field.Path), 1))
	})
	wrong = &all[0]
	wrong.Grade, wrong.Text = search.Wrong, cmp.Or(wrong.Text, wrong.Key)
	for i, d := range all[1:] {
		if i == 2 {
			wrong.Text += fmt.Sprintf("\nand %d more differences", len(all)-3)
			break
		}
		wrong.Text += "\n" + cmp.Or(d.Text, d.Key)
	}
	wrong.Key = causeOf(*wrong)
	return wrong, kept
}

const workIsLeft = "running pods and Jobs are left as they are when the spec changes"

func isInRunningWork(d search.Difference) bool {
	return d.Object.Resource == "pods" && d.Field.Path != "" || d.Object.Resource == "jobs.batch"
}

var labelOrAnnotation = regexp.MustCompile(`(^|\.)metadata\.(labels|annotations)\.`)

// onlyRecordsTheChange reports whether a difference is a label or annotation that neither spec has when it is created so.
func (way route) onlyRecordsTheChange(lab *search.Lab, d search.Difference) bool {
	if d.Field.Before != nil || !labelOrAnnotation.MatchString(d.Field.Path) {
		return false
	}
	return way.from == nil || !slices.ContainsFunc(lab.Compare(way.direct, way.from, search.Comparison{}), func(e search.Difference) bool { return e.Key == d.Key })
}

func keyOf(id compare.ID) history.Object {
	return history.Object{Resource: id.Resource, Namespace: id.Namespace, Name: id.Name}
}

// exists reports whether a run has ended with that object. For a generated name, any of its resource counts.
func exists(r *search.Recording, id compare.ID) bool {
	for key, o := range r.State(r.Last()).Objects {
		if o.Now != nil && key.Resource == id.Resource && (key == keyOf(id) || strings.Contains(id.Name, "*")) {
			return true
		}
	}
	return false
}

// hasDrawnSecret reports whether an object is a Secret whose values are new in each run, so that they could not be made again.
func (way route) hasDrawnSecret(r *search.Recording, id compare.ID) bool {
	if way.from == nil || id.Resource != "secrets" {
		return false
	}
	mine, other := stored(r, r.Last(), keyOf(id)), stored(way.from, way.from.Last(), keyOf(id))
	return mine != nil && other != nil && !reflect.DeepEqual(mine.Object["data"], other.Object["data"])
}

func holdsData(resource string) bool {
	return resource == "persistentvolumeclaims" || resource == "persistentvolumes" || resource == "namespaces"
}

// causeOf is coarse enough for the cases of one cause to share it.
func causeOf(d search.Difference) string {
	parts := strings.SplitN(subscript.ReplaceAllString(d.Field.Path, ""), ".", 3)
	switch {
	case d.Field.Path == "":
		return fmt.Sprintf("%s are missing or left over after a change", d.Object.Resource)
	case labelOrAnnotation.MatchString(d.Field.Path) && d.Field.Before == nil:
		// One helper usually merges these into all children.
		return "the children keep labels or annotations that were taken back"
	case parts[0] == "metadata":
		return "the children's metadata does not follow a change"
	case parts[0] == "spec" && len(parts) > 1:
		parts[0] += "." + parts[1]
	}
	return fmt.Sprintf("%s of %s %s does not follow a change", parts[0], d.Object.Resource, d.Object.Name)
}
