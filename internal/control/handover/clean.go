package handover

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/api/history"
	"github.com/steadyenv/steadyenv/internal/api/inforce"
	"github.com/steadyenv/steadyenv/internal/control/conversion"
	"github.com/steadyenv/steadyenv/internal/control/rewind"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/host/keeper"
)

// caughtUp is the time after which an idle API server has long acted on every
// write. Its slowest part, the admission policies, looks once a second.
const caughtUp = 10 * time.Second

var crdResource = crdstate.GVR.GroupResource()

// actedOn returns the resources whose objects change what the API server does.
func actedOn() []schema.GroupResource { return append(inforce.Resources(), crdResource) }

// Outdated returns the names of the cluster's CRDs that are not as a blueprint has them. Those
// with conversion are also outdated if the address has changed, or if a killed
// holder may have left their caches stuck.
func (r *Record) Outdated(hashes map[string]string, crds []*crdstate.CRD, run conversion.Address) sets.Set[string] {
	outdated := sets.New[string]()
	for name, hash := range r.CRDs {
		if hashes[name] != hash {
			outdated.Insert(name)
		}
	}
	for _, crd := range crds {
		if r.CRDs[crd.Name] != "" && conversion.Placeholder.Converts(crd) && (r.Note == nil || !reflect.DeepEqual(r.Conversion, run)) {
			outdated.Insert(crd.Name)
		}
	}
	return outdated
}

// Clean returns when the cluster is in its clean state without the outdated
// CRDs, and its caches, admission and authorisation agree. It returns that state.
func (r *Record) Clean(ctx context.Context, g *keeper.Group, rewinder *rewind.Rewinder, outdated sets.Set[string]) (rewind.State, error) {
	state, err := r.readState(g)
	if err != nil {
		return nil, fmt.Errorf("reading its clean state: %w", err)
	}
	for name := range outdated {
		delete(state, store.CRDs+store.Key(name))
	}
	unsure := actedOn()
	if r.Note != nil {
		rewinder.Inherit(r.Note.Behind)
		if err := rewinder.Etcd.Compact(ctx, r.Note.Began); err != nil {
			return nil, err
		}
		unsure = r.Note.Changed
		if time.Since(r.Note.Written) > caughtUp {
			unsure = nil
		}
	}
	undone, err := rewinder.Rewind(ctx, state)
	if err != nil {
		return nil, err
	}
	unsure = slices.DeleteFunc(slices.Clone(unsure), func(resource schema.GroupResource) bool { // Rewind has waited for these
		return resource != crdResource && slices.ContainsFunc(undone, func(key store.Key) bool { return key.In(store.Dir(resource)) })
	})
	// The last holder may have undone a write itself. The rewind then sees no difference, but admission may still be behind.
	if err := rewinder.Prover.Await(ctx, unsure...); err != nil || !slices.Contains(unsure, crdResource) {
		return state, err
	}
	crds, err := rewinder.CRDs.List(ctx)
	if err != nil {
		return nil, err
	}
	return state, crdstate.AwaitServed(ctx, rewinder.Prover.Clients, crds)
}

// NoteOf writes the note of a holder whose writes the feed has followed since a revision.
// It returns nil if the feed cannot tell.
func NoteOf(ctx context.Context, feed *store.Feed, since history.Revision, behind []rewind.CacheMark) *Note {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if feed.CatchUp(ctx) != nil {
		return nil
	}
	return &Note{Written: time.Now(), Began: since, Behind: behind, Changed: slices.DeleteFunc(actedOn(), func(resource schema.GroupResource) bool {
		return !feed.MayHaveChanged(resource, since)
	})}
}
