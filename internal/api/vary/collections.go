package vary

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// withEntries adds enough keys to a map for their order to show.
func withEntries(to, value any) map[string]any {
	all := map[string]any{}
	for _, key := range []string{"audita", "auditb", "auditc", "auditd", "audite"} {
		all[key] = value
	}
	own, _ := to.(map[string]any)
	maps.Copy(all, own)
	return all
}

// entries varies a map.
func (p place) entries() {
	own, _ := p.value.(map[string]any)
	item := p.schema.AdditionalProperties.Structural
	if value, ok := least("", item); ok && !IsAddress(p.name, "") {
		more := withEntries(own, value)
		if item.XIntOrString { // a list of resources
			more = merged(own, map[string]any{"memory": value}).(map[string]any)
		}
		p.propose(Change{Name: "add to " + p.path, Guess: true, Unordered: true, Ordinary: true, madeUp: true, ForKubernetes: p.name == "labels" || p.name == "annotations", rank: likely}, more)
	}
	if len(own) == 0 {
		return
	}
	p.propose(Change{Name: "empty " + p.path, Degenerate: true, rank: unlikely}, map[string]any{})
	first := p.child(slices.Min(slices.Collect(maps.Keys(own))), item, own)
	first.optional, first.guess = len(own) > 1, true
	if IsAddress(p.name, "") {
		first.name = p.name // the keys of a map of addresses do not say what its values are
	}
	first.vary()
}

// list varies a list, and its first item.
func (p place) list() {
	own, _ := p.value.([]any)
	first := p
	first.path, first.schema, first.value, first.optional = p.path+"[0]", p.schema.Items, nil, false
	first.examples = nil
	first.put = func(item any) map[string]any { return p.put(append([]any{item}, own[min(1, len(own)):]...)) }
	if len(own) == 0 {
		p.propose(Change{Name: p.emptying(), Degenerate: true, rank: unlikely + 1}, []any{})
		if item, ok := least(p.name, p.schema.Items); ok {
			known := embeddedType(p.schema.Items)
			if known != nil && known.least == container {
				// The lists of a pod's containers may change together, and the names in all of them must differ.
				item = merged(item, map[string]any{"name": "audit-" + strings.ToLower(p.name)})
			}
			p.propose(Change{Name: "add to " + p.path, Guess: known == nil, Ordinary: true, madeUp: true, ForKubernetes: known != nil && known.least == toleration, rank: likely}, []any{item})
		}
		if len(p.schema.Items.Properties) > 0 && embeddedType(p.schema.Items) == nil {
			first.fields()
		}
		return
	}
	p.propose(Change{Name: "empty " + p.path, Guess: !p.optional, Degenerate: true, rank: usual}, []any{})
	if len(own) > 1 {
		p.propose(Change{Name: "shorten " + p.path, Guess: true, rank: likely}, own[:len(own)-1])
	}
	if item, ok := another(p, own[len(own)-1]); ok {
		p.propose(Change{Name: "add to " + p.path, Guess: true, Ordinary: true, rank: likely}, append(slices.Clone(own), item))
	}
	first.value = own[0]
	first.vary()
}

// another returns a further item for a list: a copy of one that it has, with other names and ports.
func another(list place, item any) (_ any, ok bool) {
	fields, isObject := item.(map[string]any)
	if !isObject {
		return least(list.name, list.schema.Items)
	}
	fields = maps.Clone(fields)
	for key, value := range fields {
		lower := strings.ToLower(key)
		if !strings.HasSuffix(lower, "name") && !strings.HasSuffix(lower, "port") && lower != "id" && lower != "key" && !slices.Contains(list.schema.XListMapKeys, key) {
			continue
		}
		switch value := value.(type) {
		case string:
			// Only the item's own name changes: className and secretName lead elsewhere.
			if owner := strings.TrimSuffix(lower, "name"); !IsAddress(key, value) && (owner == lower || strings.Contains(strings.ToLower(list.name), owner)) {
				fields[key], ok = value+"2", true
			}
		case int64:
			fields[key], ok = value+1, true
		}
	}
	return fields, ok
}

var madeUpKey = regexp.MustCompile(`\baudit[a-e]\b`)

// WithoutMadeUpKeys returns a text with a * for each of the keys that a change adds to a map.
func WithoutMadeUpKeys(text string) string { return madeUpKey.ReplaceAllLiteralString(text, "*") }
