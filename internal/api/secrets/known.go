// Package secrets keeps the values of Secrets out of all that this module prints or saves.
package secrets

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"github.com/steadyenv/steadyenv/internal/api/codec"
	"github.com/steadyenv/steadyenv/internal/api/history"
)

// Resource is how a history spells the resource of Secrets.
const Resource = "secrets"

const (
	// shortest is the length from which a value is looked for outside its Secret. A shorter one would match by chance.
	shortest = 6
	// telling is the length from which the mere beginning of a value is hidden, as when a text has been cut short.
	telling = 64
)

// Known is every value that a cluster's Secrets have had. It is safe for concurrent use.
type Known struct {
	log *history.Log

	mu      sync.Mutex
	read    history.Seq // the last record of log that has been learnt
	objects sets.Set[history.Object]
	values  sets.Set[string]
	// parts has each part under the first bytes of its spellings. A value stays in pending until the next text is hidden, and is indexed
	// only then.
	parts   map[string][]part
	pending []string
}

// part is a value, or one of its lines.
type part struct {
	plain, value string
	// spellings returns the ways in which it can appear in a text. That is costly for a large one, and waits until its beginning is seen.
	spellings func() sets.Set[string]
}

// Follow returns the values that appear in a history, now or later.
func Follow(log *history.Log) *Known {
	return &Known{log: log, objects: sets.New[history.Object](), values: sets.New[string](), parts: map[string][]part{}}
}

// In returns the values that appear in some records.
func In(records []*history.Record) *Known {
	k := Follow(history.NewLog(""))
	k.learn(records)
	return k
}

// CatchUp learns the history's new records, so that the history may forget them.
func (k *Known) CatchUp() {
	k.mu.Lock()
	defer k.mu.Unlock()
	records, _ := k.log.Since(k.read)
	k.learn(records)
}

func (k *Known) learn(records []*history.Record) {
	for _, r := range records {
		k.read = r.Seq
		switch {
		case r.Change != nil:
			k.learnObject(r.Change.Object, r.Change.Before, r.Change.After)
		case r.Request != nil:
			k.learnObject(r.Request.Object, r.Request.Body)
		}
	}
}

func (k *Known) learnObject(o history.Object, versions ...[]byte) {
	k.objects.Insert(o)
	for _, data := range versions {
		if o.Resource == Resource && len(data) > 0 {
			var secret corev1.Secret
			if codec.Into(data, &secret) != nil {
				_ = yaml.Unmarshal(data, &secret) // a patch names no kind, and an encrypted value cannot be read at all
			}
			k.add(&secret)
		}
	}
}

// Add learns a Secret that the history may not show.
func (k *Known) Add(secret *corev1.Secret) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.objects.Insert(history.Object{Resource: Resource, Namespace: secret.Namespace, Name: secret.Name})
	k.add(secret)
}

func (k *Known) add(secret *corev1.Secret) {
	remember := func(value string) {
		if !k.values.Has(value) {
			k.values.Insert(value)
			k.pending = append(k.pending, value)
		}
	}
	for _, value := range secret.Data {
		remember(string(value))
	}
	for _, value := range secret.StringData {
		remember(value)
	}
}

// index adds the parts of the pending values. Each line counts by itself, since output gets indented or prefixed.
func (k *Known) index() {
	for _, value := range k.pending {
		for raw := range sets.New(strings.Split(value, "\n")...).Insert(value) {
			plain := strings.TrimSpace(raw)
			p := part{plain, value, sync.OnceValue(func() sets.Set[string] { return spell(raw, plain) })}
			for text := range spell(raw[:min(len(raw), telling)], plain[:min(len(plain), telling)]) {
				if len(plain) >= shortest && len(text) >= shortest {
					k.parts[text[:shortest]] = append(k.parts[text[:shortest]], p)
				}
			}
		}
	}
	k.pending = nil
}

// spell returns a part as it is, quoted, escaped, as Go prints bytes, and in base64. plain is raw without the space around it.
func spell(raw, plain string) sets.Set[string] {
	inside := func(text string) string { return text[1 : len(text)-1] }
	asJSON, _ := json.Marshal(plain) // a string always can be
	texts := sets.New(plain, inside(strconv.Quote(plain)), inside(string(asJSON)), inside(fmt.Sprintf("%d", []byte(raw))),
		url.QueryEscape(plain), url.PathEscape(plain), base64.StdEncoding.EncodeToString([]byte(raw)))
	// Inside a longer text that is encoded, such as "user:password", a value can begin at any byte of a group of three.
	for skipped := range min(3, len(plain)) {
		rest := plain[skipped:]
		texts.Insert(base64.StdEncoding.EncodeToString([]byte(rest[:len(rest)/3*3])))
	}
	return texts
}

// match is a place in a text that has a value.
type match struct {
	length int
	value  string
}

// find notes the longest match that begins at each byte of text, unless another covers that byte.
func (k *Known) find(text string, matches map[int]match) {
	k.CatchUp()
	k.mu.Lock()
	defer k.mu.Unlock()
	k.index()
	for at := 0; at+shortest <= len(text) && len(k.parts) > 0; at += max(1, matches[at].length) {
		for _, p := range k.parts[text[at:at+shortest]] {
			for spelling := range p.spellings() {
				if n := matchLength(text[at:], spelling); n > matches[at].length && !k.isPublic(p.plain) {
					matches[at] = match{n, p.value}
				}
			}
		}
	}
}

// matchLength returns how much of a spelling the text begins with, if that is all of it or it has been cut short. Otherwise it is 0.
func matchLength(text, spelling string) (n int) {
	for n < min(len(text), len(spelling)) && text[n] == spelling[n] {
		n++
	}
	if n >= shortest && (n == len(spelling) || n >= telling || strings.HasPrefix(text[n:], "...")) {
		return n
	}
	return 0
}

// isPublic reports whether a text is part of an object's name. Secrets also hold such words, as "postgres" for a user.
func (k *Known) isPublic(text string) bool {
	for o := range k.objects {
		if strings.Contains(o.Name, text) || strings.Contains(o.Namespace, text) || strings.Contains(o.Resource, text) {
			return true
		}
	}
	return false
}
