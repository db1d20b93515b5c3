package vary

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
)

// least returns the smallest value that a schema allows, or false if no sensible one can be made up.
func least(name string, s *schema.Structural) (_ any, ok bool) {
	if known := embeddedType(s); known != nil {
		return decode(known.least), known.least != ""
	}
	v := validation(s)
	switch {
	case s.Default.Object != nil && s.Type != "object":
		return s.Default.Object, true
	case len(v.Enum) > 0:
		return v.Enum[0].Object, true
	case s.Type == "boolean":
		return true, true
	case s.Type == "integer" || s.Type == "number":
		return plausibleNumber(name, v), true
	case s.Type == "string" || s.XIntOrString:
		return first(texts(name, s, nil))
	case s.Type == "array":
		item, ok := least(name, s.Items)
		return []any{item}, ok
	}
	fields := map[string]any{}
	for _, key := range v.Required {
		property := s.Properties[key]
		fields[key], ok = least(key, &property)
		if !ok {
			return nil, false
		}
	}
	return fields, true
}

func first(values []any) (any, bool) {
	if len(values) == 0 {
		return nil, false
	}
	return values[0], true
}

func (p place) enum() {
	const most = 8
	values := validation(p.schema).Enum
	var all []any
	for _, value := range values {
		all = append(all, value.Object)
	}
	for i, value := range values[:min(most, len(values))] {
		spelled := fmt.Sprint(value.Object)
		if spelled == "" || spelled != strings.Join(strings.Fields(spelled), " ") {
			spelled = strconv.Quote(spelled)
		}
		change := Change{Name: "set " + p.path + " to " + spelled, Chooses: true, Degenerate: value.Object == "", rank: likely + rank(i/3)}
		if i == 0 {
			change.others = all[1:]
		}
		p.propose(change, value.Object)
	}
}

// bounds returns the least and the greatest whole number that are allowed.
func bounds(v *schema.ValueValidation) (low, high int64) {
	low, high = math.MinInt64, math.MaxInt64
	if v.Minimum != nil && *v.Minimum > math.MinInt64 {
		low = int64(math.Ceil(*v.Minimum))
		if v.ExclusiveMinimum && float64(low) == *v.Minimum {
			low++
		}
	}
	if v.Maximum != nil && *v.Maximum < math.MaxInt64 {
		high = int64(math.Floor(*v.Maximum))
		if v.ExclusiveMaximum && float64(high) == *v.Maximum {
			high--
		}
	}
	return low, high
}

func plausibleNumber(name string, v *schema.ValueValidation) int64 {
	n := int64(2)
	switch {
	case strings.EqualFold(name, "nodePort"):
		n = 30080
	case hasWord(name, "port ports"):
		n = 8088
	case hasWord(name, "seconds timeout period interval"):
		n = 60
	}
	low, high := bounds(v)
	return min(max(n, low), high)
}

// mostCopies keeps a count's maximum from flooding the cluster.
const mostCopies = 100

func (p place) number() {
	v := validation(p.schema)
	low, high := bounds(v)
	now, has := p.value.(int64)
	if !has {
		now, has = p.schema.Default.Object.(int64)
	}
	tried := []int64{0}
	if has {
		tried = append(tried, now+1)
		p.propose(Change{Name: "raise " + p.path, Guess: true, Ordinary: true, Scales: hasWord(p.name, counts), rank: likely}, now+1, now+2)
	} else {
		tried = append(tried, plausibleNumber(p.name, v))
		p.propose(Change{Name: "set " + p.path, Guess: true, Fills: true, others: []any{int64(1), int64(1000)}, rank: usual}, tried[1])
	}
	if low <= 0 {
		usually, _ := p.schema.Default.Object.(int64)
		p.propose(Change{Name: "set " + p.path + " to 0", Guess: low != 0 && !p.optional, Overrides: low == 0 && usually != 0, Degenerate: true, rank: usual}, int64(0))
	}
	if low != math.MinInt64 && !slices.Contains(tried, low) {
		p.propose(Change{Name: "set " + p.path + " to its minimum", rank: usual}, low)
	}
	if high != math.MaxInt64 && !slices.Contains(tried, high) && (high <= mostCopies || !hasWord(p.name, counts)) {
		p.propose(Change{Name: "set " + p.path + " to its maximum", rank: usual}, high)
	}
}

func (p place) text() {
	change := Change{Name: "set " + p.path, Guess: true, Fills: p.value == nil, Ordinary: p.value != nil, madeUp: true, rank: usual}
	if p.value != nil {
		change.Name, change.rank = "change "+p.path, likely
		change.Grows = hasWord(p.path, volumes) && strings.HasSuffix(fmt.Sprint(p.value), "Gi")
	}
	values, v := texts(p.name, p.schema, p.value), validation(p.schema)
	p.propose(change, values...)
	if len(values) > 0 && hasForm(cmp.Or(p.value, p.schema.Default.Object, values[0])) && fits(plainWord, v) && v.Format == "" {
		p.propose(Change{Name: "put a plain word into " + p.path, Guess: true, Degenerate: true, Malformed: true, rank: unlikely}, plainWord)
	}
	if p.optional && (p.value != nil || p.schema.Default.Object != nil) && fits("", v) && !p.schema.XIntOrString {
		p.propose(Change{Name: "empty " + p.path, Degenerate: true, rank: unlikely}, "")
	}
	if own, _ := p.value.(string); v.MaxLength != nil && *v.MaxLength <= 253 && !IsAddress(p.name, own) && !hasWord(p.name, choices) {
		if longest := strings.Repeat("a", int(*v.MaxLength)); fits(longest, v) {
			p.propose(Change{Name: "set " + p.path + " to its longest", Guess: true, Degenerate: true, rank: unlikely}, longest)
		}
	}
}

const plainWord = "audit"

// hasForm reports whether a value is a text that an operator may parse or split. A duration does not count, since a wrong one fails in the informer.
func hasForm(value any) bool {
	text, _ := value.(string)
	_, notDuration := time.ParseDuration(text)
	return notDuration != nil && strings.ContainsAny(text, ":0123456789") && !strings.Contains(text, "\n")
}

var lastNumber = regexp.MustCompile(`(\d+)(\D*)$`)

// texts returns values for a string, the most sensible first. It never makes up an address, which the operator might call.
func texts(name string, s *schema.Structural, now any) (values []any) {
	if now == nil {
		now = s.Default.Object
	}
	own, _ := now.(string)
	v := validation(s)
	if IsAddress(name, own) || hasWord(v.Format, addresses) {
		return nil
	}
	if n, isNumber := now.(int64); isNumber {
		return []any{n + 1}
	}
	var all []string
	if at := lastNumber.FindStringSubmatchIndex(own); at != nil && !strings.Contains(own, "\n") {
		n, _ := strconv.Atoi(own[at[2]:at[3]]) // too many digits give the greatest number
		all = append(all, own[:at[2]]+strconv.Itoa(n+1)+own[at[3]:])
	}
	for _, known := range byName {
		endsName := func(ending string) bool { return strings.HasSuffix(strings.ToLower(name), ending) }
		if slices.ContainsFunc(strings.Fields(known.words), endsName) || hasWord(v.Format, known.words) {
			all = append(all, known.values...)
		}
	}
	switch {
	case s.XIntOrString && v.Pattern == "":
		return []any{int64(1)}
	case s.XIntOrString:
		all = append(all, "1024Mi")
	case len(all) > 0 || hasWord(name, choices):
	case own != "":
		all = append(all, own+"2", own+"x", "audit")
	default:
		all = append(all, "audit")
	}
	if v.Pattern != "" {
		all = append(all, "audit", "AUDIT", "2", "1.2.3", "v1.2.3", "90s", "1024Mi", "50%", "/audit", "0 3 * * *")
	}
	for _, text := range all {
		if text != own && fits(text, v) && len(values) < 3 {
			values = append(values, text)
		}
	}
	return values
}

func fits(text string, v *schema.ValueValidation) bool {
	matches, _ := regexp.MatchString(v.Pattern, text) // the server has accepted the pattern
	return matches && (v.MinLength == nil || int64(len(text)) >= *v.MinLength) && (v.MaxLength == nil || int64(len(text)) <= *v.MaxLength)
}
