package report

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/search/rules"
)

// Merge returns the report of a whole search from those of its shards.
func Merge(shards ...*Report) *Report {
	all := &Report{Tried: map[string]time.Duration{}, Excused: map[string]int{}}
	union := func(to *[]string, more []string) {
		*to = append(*to, slices.DeleteFunc(slices.Clone(more), sets.New(*to...).Has)...)
	}
	reaches, parts, count := map[string]string{}, sets.New[int](), 0
	for _, r := range shards {
		all.Findings, all.Notes, all.Accepted = mergeFindings(all.Findings, r.Findings), mergeFindings(all.Notes, r.Notes), mergeFindings(all.Accepted, r.Accepted)
		for to, more := range map[*[]string][]string{
			&all.Unjudged: r.Unjudged, &all.Untried: r.Untried, &all.Unconfirmed: r.Unconfirmed, &all.ByChance: r.ByChance, &all.Unmatched: r.Unmatched,
		} {
			union(to, more)
		}
		union(&all.Coverage, slices.DeleteFunc(slices.Clone(r.Coverage), func(line string) bool { return shardLine.MatchString(line) }))
		maps.Copy(all.Tried, r.Tried)
		for name, n := range r.Excused {
			all.Excused[name] += n
		}
		for _, field := range r.Fields {
			if known := reaches[field.Name]; known == "" || known == "not tried" || field.Reach == "changed something" {
				reaches[field.Name] = field.Reach
			}
		}
		var part int
		_, _ = fmt.Sscanf(r.Shard, "%d/%d", &part, &count) // a whole search has no shard
		parts.Insert(part)
		all.NotTriggered, all.Began, all.Version = all.NotTriggered+r.NotTriggered, r.Began, r.Version
	}
	for part := 1; part <= count; part++ {
		if !parts.Has(part) {
			all.Unjudged = append(all.Unjudged, fmt.Sprintf("the report of shard %d/%d is missing", part, count))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(reaches)) {
		all.Fields = append(all.Fields, Field{name, reaches[name]})
	}
	all.Trials, all.NotTried = len(all.Tried), len(all.Untried)
	_ = all.Conclude() // the verdict says the same
	return all
}

// shardLine matches the lines of coverage that hold for one shard only.
var shardLine = regexp.MustCompile(`^(The cases have reached|Fields |Functions that no case|Permissions never used)`)

func mergeFindings(all, more []Finding) []Finding {
	for _, f := range more {
		i := slices.IndexFunc(all, func(other Finding) bool {
			return other.Excuse == f.Excuse && sets.New(other.Accept...).HasAll(f.Accept...)
		})
		if i < 0 {
			all = append(all, f)
		} else if all[i].Plan != f.Plan {
			all[i].AlsoBy = slices.Concat(all[i].AlsoBy, []string{f.Plan}, f.AlsoBy)
		}
	}
	slices.SortStableFunc(all, func(a, b Finding) int { return gravity(a.Rule) - gravity(b.Rule) })
	return all
}

// gravity orders rules, the gravest first.
func gravity(rule string) int { return slices.Index(rules.All, rules.Named(rule)) }
