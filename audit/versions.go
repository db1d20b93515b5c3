package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/report/story"
	"github.com/steadyenv/steadyenv/internal/search"
	"github.com/steadyenv/steadyenv/internal/search/compare"
)

// versions returns those of the sample's CRD that are served.
func (s *subject) versions() (served []apiextensionsv1.CustomResourceDefinitionVersion) {
	for i := 0; s.crd != nil && i < len(s.crd.Spec.Versions); i++ {
		if v := s.crd.Spec.Versions[i]; v.Served {
			served = append(served, v)
		}
	}
	return served
}

// versionCases is the check that a client of another version loses nothing. The cases of valid specs check that too.
func (s *subject) versionCases(context.Context, *search.Lab) ([]search.Case, error) {
	if len(s.versions()) < 2 {
		return nil, nil
	}
	tells := s.title() + " is read and written back in each version that is served"
	return []search.Case{s.newCase("versions", "use each version", tells, func(s *subject, ctx context.Context, lab *search.Lab) (search.Outcome, error) {
		var lost *search.Difference
		r, err := s.play(ctx, lab, s.Unstructured, s.step("read and write it in each version", func(ctx context.Context, t *search.Trial) error {
			lost = s.lostInConversion(ctx, t.Client, s.Unstructured)
			return nil
		}))
		if err != nil {
			return search.Outcome{}, err
		}
		if outcome, is := unfinished(r); is {
			return outcome, nil
		}
		return found(r, lost), nil
	})}, nil
}

// lostInConversion reads a stored object in each other version, and writes it back unchanged.
func (s *subject) lostInConversion(ctx context.Context, cl client.Client, object *unstructured.Unstructured) *search.Difference {
	for _, version := range s.versions() {
		kind := object.GroupVersionKind()
		if version.Name == kind.Version {
			continue
		}
		other := object.DeepCopy()
		other.SetGroupVersionKind(kind.GroupKind().WithVersion(version.Name))
		before, err := get(ctx, cl, object)
		if err != nil {
			return nil // the operator has deleted it
		}
		d := &search.Difference{Key: fmt.Sprintf("%s lose something in version %s", s.key.Resource, version.Name), Grade: search.Wrong}
		err = update(ctx, cl, other, func(*unstructured.Unstructured) {})
		after, failed := get(ctx, cl, object)
		fields := slices.DeleteFunc(objdiff.Changes(withoutMetadata(before), withoutMetadata(after)), isNoLoss)
		if err != nil {
			d.Text = fmt.Sprintf("it cannot be read and written back as %s: %s", version.Name, story.OneLine(err.Error(), 300))
		} else if failed == nil && len(fields) > 0 {
			d.Text = fmt.Sprintf("reading it as %s and writing it back changes %s", version.Name, story.Summarize(fields))
			d.Mask = compare.Mask{Resource: s.key.Resource, Field: subscript.ReplaceAllString(fields[0].Path, "[*]")}
		} else {
			continue
		}
		if version.Deprecated {
			return note(d, "a deprecated version cannot hold all that the others can")
		}
		return d
	}
	return nil
}

func isNoLoss(f objdiff.Field) bool { return f.Before == nil || isOnlyForm(f) }

// isOnlyForm reports whether a difference is what any Go type makes of an object: empty values come and go, and quantities are spelled anew.
func isOnlyForm(f objdiff.Field) bool {
	before, after := fmt.Sprint(f.Before), fmt.Sprint(f.After)
	if empty := []string{"<nil>", "", "0", "0s", "false", "[]", "map[]"}; slices.Contains(empty, before) && slices.Contains(empty, after) {
		return true
	}
	x, notQuantity := resource.ParseQuantity(before)
	y, norThis := resource.ParseQuantity(after)
	d, notDuration := time.ParseDuration(before)
	e, norThat := time.ParseDuration(after)
	return errors.Join(notQuantity, norThis) == nil && x.Equal(y) || errors.Join(notDuration, norThat) == nil && d == e
}
