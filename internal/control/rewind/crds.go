package rewind

import (
	"context"
	"slices"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/control/store"
)

func (r *Rewinder) applyCRDs(ctx context.Context, steps []*step) error {
	if len(steps) == 0 {
		return nil
	}
	defer func() {
		r.mapper = nil
		r.kinds.Clear()
		r.CRDsChanged()
	}()
	before, err := r.CRDs.List(ctx)
	if err != nil {
		return err
	}
	var removed []*crdstate.CRD
	var outdated []crdstate.Handler
	for _, crd := range before {
		i := slices.IndexFunc(steps, func(s *step) bool { return s.key == store.CRDs+store.Key(crd.Name) })
		switch {
		case i < 0:
		case steps[i].remove:
			removed = append(removed, crd)
		case steps[i].becomes.Generation != crd.Generation:
			handler := crdstate.CurrentHandler(ctx, r.Prover.Clients, crd)
			defer handler.Close()
			outdated = append(outdated, handler)
		}
	}
	if _, err := r.write(ctx, steps, r.remove); err != nil {
		return err
	}
	if err := crdstate.AwaitUnlisted(ctx, r.Prover.Clients, removed); err != nil {
		return err
	}
	if _, err := r.write(ctx, steps, r.restore); err != nil {
		return err
	}
	for _, handler := range outdated {
		handler.AwaitReplaced()
	}
	after, err := r.CRDs.List(ctx)
	if err != nil {
		return err
	}
	return crdstate.AwaitServed(ctx, r.Prover.Clients, slices.DeleteFunc(after, func(crd *crdstate.CRD) bool {
		return !crdstate.Established(crd) || !slices.ContainsFunc(steps, func(s *step) bool { return s.key == store.CRDs+store.Key(crd.Name) })
	}))
}
