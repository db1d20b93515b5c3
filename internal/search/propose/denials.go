package propose

import (
	"context"
	"slices"

	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/kube"
	"github.com/steadyenv/steadyenv/internal/search/evidence"
	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/played"
)

// maxGranted bounds the permissions that one sample is given.
const maxGranted = 12

// creation returns the case that only creates a sample.
func creation(s *plan.Sample) plan.Case {
	if len(s.Granted) == 0 {
		return s.Case("the sample", "create", s.Creating())
	}
	return s.Case("the sample", "create, and let it "+s.Granted[len(s.Granted)-1].String(), s.Creating())
}

// surveyGranted tries a sample with the permissions for want of which it has failed, so that this one finding hides no other.
// It returns nil if the sample cannot be judged with them.
func (a *Audit) surveyGranted(ctx context.Context, b Bench, source Source, x evidence.Exhibit) (*subject, error) {
	had := len(source.Granted)
	for _, r := range x.Run.Own(x.Run.Records) {
		if w := r.Request; w != nil && w.Denied() && !slices.Contains(source.Granted, permissionFor(w)) {
			source.Granted = append(slices.Clip(source.Granted), permissionFor(w))
		}
	}
	if !endsWith(x, played.Denied) || len(source.Granted) == had || len(source.Granted) > maxGranted {
		return nil, nil
	}
	s, err := a.surveyVariant(ctx, b, source)
	if s == nil || err != nil {
		return nil, err
	}
	x.Case.Sample.Cost, x.Case.Sample.Worth = s.Cost, s.Worth
	s.denied = slices.Insert(s.denied, 0, x.Case)
	return s, nil
}

func permissionFor(w *history.Request) plan.Permission {
	return plan.Permission{Verb: w.Verb, Resource: w.Spelled()}
}

func (a *Audit) remarkOnGrants(s *subject) {
	var texts []string
	for _, permission := range s.Granted {
		texts = append(texts, permission.String())
	}
	if len(texts) > 0 {
		a.Say("The audit of %s went on with permissions that the operator's role lacks: %s.", s.Name, kube.Enumerate(texts))
	}
}
