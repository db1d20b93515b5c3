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
	"os"
	"slices"
	"sync"

	"github.com/steadyenv/steadyenv/internal/cache"
	"github.com/steadyenv/steadyenv/internal/crdstate"
	"github.com/steadyenv/steadyenv/internal/logs"
)

// Run is what belongs to one run and must not be saved.
type Run struct {
	Prefix        string // of the keys in etcd
	ConversionURL string
	ConversionCA  []byte
}

// Plan is what the cache has for one configuration, and what it wants back.
type Plan struct {
	store   *cache.Store
	run     Run
	head    cache.Head
	from    cache.Head // the entry that was loaded
	content *content
	unlock  func() // set while this plan must be saved
}

// content is an entry's body, in gob.
type content struct {
	Kubernetes string // the server's version
	Records    []record
}

type record struct {
	Key   string // without the prefix
	Value []byte
	UID   string
}

// Find looks up a configuration: the shape of its control plane, and its CRDs.
// On a miss it waits for any other start that is building it, and otherwise
// takes that duty and falls back on the entry that shares the most CRDs. A
// cache that is off or unusable gives an empty plan. Close the plan.
func Find(ctx context.Context, store *cache.Store, shape []string, crds []*crdstate.CRD, run Run) (*Plan, error) {
	p := &Plan{store: store, run: run}
	if store == nil || shape == nil {
		return p, nil
	}
	p.head = cache.Head{Kind: cache.Snapshot, Family: cache.Key(shape...), Parts: map[string]string{}}
	var hashes []string
	for _, crd := range crds {
		hash, err := run.hash(crd)
		if err != nil {
			return nil, err
		}
		p.head.Parts[crd.Name] = hash
		hashes = append(hashes, hash)
	}
	slices.Sort(hashes)
	p.head.Key = cache.Key(append(hashes, p.head.Family)...)

	if p.load(p.head) == nil {
		return p, nil
	}
	if err := store.Writable(); err != nil {
		logs.Warn(ctx, "starting cold, because the cache cannot be written: %v", err)
		return p, nil
	}
	unlock, err := store.Lock(ctx, p.head.Key)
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

// hash identifies a CRD apart from this run's conversion address.
func (r Run) hash(crd *crdstate.CRD) (string, error) {
	if r.converts(crd) {
		neutral := *crd
		neutral.Spec.Conversion = crd.Spec.Conversion.DeepCopy()
		neutral.Spec.Conversion.Webhook.ClientConfig = nil
		crd = &neutral
	}
	data, err := crd.Marshal()
	return fmt.Sprintf("%x", sha256.Sum256(data))[:32], err
}

func (r Run) converts(crd *crdstate.CRD) bool {
	if !crdstate.Converts(crd) {
		return false
	}
	url := crd.Spec.Conversion.Webhook.ClientConfig.URL
	return url != nil && *url == r.ConversionURL
}

func (p *Plan) load(head cache.Head) error {
	body, err := p.store.Get(cache.Snapshot, head.Key)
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
	entries, _ := p.store.List() // with none, the start is cold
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

// ErrForeign is the cause for a snapshot that does not fit the server.
var ErrForeign = errors.New("the snapshot is another server's")

// CheckServer refuses a snapshot that another version of the server made,
// which a wrapper script in place of the binary can hide from the key.
func (p *Plan) CheckServer(kubernetes string) error {
	if p.Found() && p.content.Kubernetes != kubernetes {
		return fmt.Errorf("%w: it is of Kubernetes %s, not %s", ErrForeign, p.content.Kubernetes, kubernetes)
	}
	return nil
}

// Reject deletes the entry that was loaded, and makes this a cold start.
func (p *Plan) Reject() {
	p.store.Remove(cache.Snapshot, p.from.Key)
	p.content = nil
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
