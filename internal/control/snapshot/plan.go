// Package snapshot saves a finished cluster's etcd keys, and seeds new
// clusters with them.
package snapshot

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"sync"

	"github.com/steadyenv/steadyenv/internal/api/crdstate"
	"github.com/steadyenv/steadyenv/internal/base/catch"
	"github.com/steadyenv/steadyenv/internal/base/logs"
	"github.com/steadyenv/steadyenv/internal/control/blueprint"
	"github.com/steadyenv/steadyenv/internal/control/conversion"
	"github.com/steadyenv/steadyenv/internal/control/store"
	"github.com/steadyenv/steadyenv/internal/host/cache"
)

// Plan has the cache's snapshot for one configuration, if there is one, and knows whether this start must save a new one.
type Plan struct {
	cache    *cache.Store
	run      conversion.Address // this run's, which must not be saved
	head     cache.Head
	from     cache.Head // the entry that was loaded
	rejected string     // the key of an entry that could not be restored
	content  *content
	unlock   func() // set while this plan must be saved
}

// content is an entry's body, in gob.
type content struct {
	Kubernetes string // the server's version
	Records    []record
}

type record struct {
	Key   store.Key
	Value []byte
	UID   string
}

// Find looks up a configuration: the shape of its control plane, and its CRDs.
// If the entry is missing, Find waits for a start that is building it. If there is none, this start
// must build it, and begins from the entry that shares the most CRDs. A
// cache that is off or unusable gives an empty plan. Close the plan.
func Find(ctx context.Context, entries *cache.Store, shape []string, crds blueprint.CRDs, run conversion.Address) (*Plan, error) {
	p := &Plan{cache: entries, run: run}
	if entries == nil || shape == nil {
		return p, nil
	}
	parts, err := Hashes(crds)
	if err != nil {
		return nil, err
	}
	p.head = cache.Head{Kind: cache.Snapshot, Family: cache.Key(shape...), Parts: parts}
	hashes := slices.Sorted(maps.Values(parts))
	p.head.Key = cache.Key(append(hashes, p.head.Family)...)

	if p.load(p.head) == nil {
		return p, nil
	}
	if err := entries.Writable(); err != nil {
		logs.Warn(ctx, "starting cold, because the cache cannot be written: %v", err)
		return p, nil
	}
	unlock, err := entries.Lock(ctx, p.head.Key)
	if err != nil {
		return nil, err
	}
	if err = p.load(p.head); err == nil {
		unlock()
		return p, nil
	}
	if !errors.Is(err, os.ErrNotExist) {
		logs.Warn(ctx, "rebuilding a snapshot: %v", err)
	}
	p.unlock = sync.OnceFunc(unlock)
	p.loadNearest()
	return p, nil
}

// Hashes identifies each of a blueprint's CRDs, by its name.
func Hashes(crds blueprint.CRDs) (map[string]string, error) {
	sums, err := catch.Map(context.Background(), runtime.GOMAXPROCS(0), crds.Objects(), func(_ context.Context, crd *crdstate.CRD) (string, error) {
		if conversion.Placeholder.Converts(crd) {
			// Format 1 of the cache hashes such a CRD with no address at all.
			crd = conversion.Move(crd, conversion.Placeholder, conversion.Address{})
			crd.Spec.Conversion.Webhook.ClientConfig = nil
		}
		data, err := crd.Marshal()
		return fmt.Sprintf("%x", sha256.Sum256(data))[:32], err
	})
	hashes := map[string]string{}
	for i, crd := range crds {
		hashes[crd.Object.Name] = sums[i]
	}
	return hashes, err
}

func (p *Plan) load(head cache.Head) error {
	body, err := p.cache.Get(cache.Snapshot, head.Key)
	if err != nil {
		return err
	}
	var c content
	if err := gob.NewDecoder(bytes.NewReader(body)).Decode(&c); err != nil {
		return err
	}
	p.from, p.content = head, &c
	return nil
}

func (p *Plan) loadNearest() {
	entries, _ := p.cache.List() // if the cache cannot be listed, the start is cold
	entries = slices.DeleteFunc(entries, func(e cache.Entry) bool { return e.Family != p.head.Family })
	shared := func(e cache.Entry) (n int) {
		for name, hash := range p.head.Parts {
			if e.Parts[name] == hash {
				n++
			}
		}
		return n
	}
	slices.SortStableFunc(entries, func(a, b cache.Entry) int { return shared(b) - shared(a) })
	for _, e := range entries {
		if p.load(e.Head) == nil {
			return
		}
	}
}

// Found reports whether there is anything to seed with.
func (p *Plan) Found() bool { return p.content != nil }

// Has reports whether seeding installs the named CRD.
func (p *Plan) Has(name string) bool {
	hash, wanted := p.head.Parts[name]
	return p.Found() && wanted && p.from.Parts[name] == hash
}

// CheckServer refuses a snapshot that another version of the server made,
// which a wrapper script in place of the binary can hide from the key.
func (p *Plan) CheckServer(kubernetes string) error {
	if p.Found() && p.content.Kubernetes != kubernetes {
		return fmt.Errorf("the snapshot is another server's: it is of Kubernetes %s, not %s", p.content.Kubernetes, kubernetes)
	}
	return nil
}

// Reject makes this a cold start. If that succeeds, its snapshot replaces the entry that was loaded.
func (p *Plan) Reject() {
	p.rejected, p.content = p.from.Key, nil
	if p.unlock == nil {
		p.unlock = func() {}
	}
}

// Close lets other starts of this configuration go on.
func (p *Plan) Close() {
	if p.unlock != nil {
		p.unlock()
	}
}
