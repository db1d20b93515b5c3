package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/crdinstall"
	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/manifest"
	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/control/running"
	"github.com/steadyenv/steadyenv/internal/report/story"
	"github.com/steadyenv/steadyenv/internal/search"
	"github.com/steadyenv/steadyenv/internal/search/compare"
)

// upgradeCases is the check that the operator takes over from its previous release without disturbing what runs.
func (s *subject) upgradeCases(context.Context, *search.Lab) ([]search.Case, error) {
	if s.cfg.Previous == nil {
		return nil, nil
	}
	old := &search.Operator{Config: s.cfg.Previous.Operator, Command: s.cfg.Previous.Command}
	tells := s.title() + " is created under the previous release, and the operator is upgraded"
	return []search.Case{s.newCase("upgrade", "upgrade", tells, func(s *subject, ctx context.Context, lab *search.Lab) (search.Outcome, error) {
		return s.tryUpgrade(ctx, lab, old)
	})}, nil
}

func (s *subject) tryUpgrade(ctx context.Context, lab *search.Lab, old *search.Operator) (search.Outcome, error) {
	var current []*crdstate.CRD
	var frozen error
	script := s.script(s.Unstructured, s.step("upgrade the operator", func(ctx context.Context, t *search.Trial) error {
		return t.Swap(ctx, nil, func(ctx context.Context) error {
			if len(current) == 0 {
				return nil
			}
			return t.Cluster.InstallCRDs(ctx, crdinstall.Objects(current...))
		})
	}), s.step("try to update it", func(ctx context.Context, t *search.Trial) error {
		frozen = s.updateOld(ctx, t.Client)
		return nil
	}))
	script.Operator = old
	if crds := s.cfg.Previous.CRDs; len(crds) > 0 {
		script.Prepare = func(ctx context.Context, t *search.Trial) (err error) {
			current, err = s.currentCRDs(ctx, t)
			if err := errors.Join(err, s.logs.begin(ctx, t)); err != nil {
				return err
			}
			// An update could not take away a version that has been the stored one.
			if err := t.Cluster.UninstallCRDs(ctx, crds...); err != nil {
				return err
			}
			return t.Cluster.InstallCRDs(ctx, crds...)
		}
	}
	r, err := lab.Play(ctx, script)
	if err != nil {
		return search.Outcome{}, err
	}
	upgraded := s.createStep() + 1
	if r.Last() < upgraded {
		why := fmt.Sprint(r.Err)
		if len(r.Failures) > 0 {
			why = cmp.Or(r.Failures[0].Text, r.Failures[0].Key)
		}
		if r.Last() == 0 || len(s.subjects) == 1 {
			return search.Outcome{}, fmt.Errorf("the previous release cannot run %s: %s", s.Object, why)
		}
		s.coverage.say("The upgrade of %s was not judged, since the previous release cannot run it: %s.", s.Name, story.OneLine(why, 200))
		return search.Outcome{Run: r, Skipped: true}, nil
	}
	if outcome, is := unfinished(r); is {
		return outcome, nil
	}
	outcome := found(r, s.blame(s.troubleIn(lab, r, upgraded)))
	if frozen != nil {
		outcome.Differences = append(outcome.Differences, search.Difference{
			Key: "old " + s.key.Resource + " can no longer be updated", Grade: search.Stuck, Text: "it can no longer be updated: " + story.OneLine(frozen.Error(), 300),
		})
	}
	outcome.Differences = append(outcome.Differences, s.disturbedByUpgrade(lab, r, upgraded)...)
	return outcome, nil
}

// currentCRDs returns the cluster's CRDs, ready to be installed again.
func (s *subject) currentCRDs(ctx context.Context, t *search.Trial) (all []*crdstate.CRD, err error) {
	rc, err := running.Of(t.Cluster)
	if err != nil {
		return nil, err
	}
	list, err := rc.Clients().CRDs.CustomResourceDefinitions().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, crd := range list.Items {
		all = append(all, &crdstate.CRD{ObjectMeta: manifest.Cleaned(crd.ObjectMeta), Spec: crd.Spec})
	}
	return all, nil
}

// updateOld makes dry runs of changes that a new object accepts. The server validates only what has changed, so a label is not enough.
func (s *subject) updateOld(ctx context.Context, cl client.Client) error {
	labelled := s.DeepCopy()
	labelled.SetLabels(labels.Merge(s.GetLabels(), labels.Set{"audit": "1"}))
	err := cl.Patch(ctx, labelled, client.MergeFrom(s.Unstructured), client.DryRunAll)
	if err == nil && len(s.edits) > 0 {
		err = cl.Patch(ctx, s.edits[0].object.DeepCopy(), client.MergeFrom(s.Unstructured), client.DryRunAll)
	}
	return err
}

// disturbedByUpgrade returns the children that were replaced, and those whose pods are.
func (s *subject) disturbedByUpgrade(lab *search.Lab, r *search.Recording, step int) (all []search.Difference) {
	for _, key := range s.children(r, step-1) {
		before, after, name := stored(r, step-1, key), stored(r, step, key), lab.Plain(r, key.String())
		d := search.Difference{Grade: search.Wrong, Mask: compare.Mask{Resource: key.Resource, Name: lab.Plain(r, key.Name)}}
		switch {
		case s.restless.Has(key):
			continue
		case after == nil || after.GetUID() != before.GetUID():
			d.Key, d.Text = "the upgrade replaces "+name, fmt.Sprintf("the new release deletes or replaces %s", key)
			if after == nil && !compare.HoldsDataOrWork(key.Resource) {
				d = *note(&d, "the upgrade deletes children that hold no data and run no work")
			}
		default:
			fields := slices.DeleteFunc(objdiff.Changes(before.Object, after.Object), func(f objdiff.Field) bool { return !strings.HasPrefix(f.Path, "spec.template.") })
			if len(fields) == 0 {
				continue
			}
			d.Key, d.Mask.Field = "the upgrade changes the pod template of "+name, subscript.ReplaceAllString(fields[0].Path, "[*]")
			d.Text = r.Story().Hide(fmt.Sprintf("the new release changes the pod template of %s, which restarts its pods: %s", key, story.Summarize(fields)))
		}
		all = append(all, d)
	}
	return all
}
