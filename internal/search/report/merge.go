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
	reaches, parts, count := map[string]string{}, sets.New[int](), 0
	for _, r := range shards {
		all.Findings, all.Notes, all.Accepted = mergeFindings(all.Findings, r.Findings), mergeFindings(all.Notes, r.Notes), mergeFindings(all.Accepted, r.Accepted)
		all.Unjudged, all.Unmatched = union(all.Unjudged, r.Unjudged), union(all.Unmatched, r.Unmatched)
		all.Unconfirmed, all.ByChance = union(all.Unconfirmed, r.Unconfirmed), union(all.ByChance, r.ByChance)
		all.Untried = union(all.Untried, r.Untried)
		all.Coverage = union(all.Coverage, slices.DeleteFunc(slices.Clone(r.Coverage), shardLine.MatchString))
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

// union appends the lines that all does not have yet.
func union(all, more []string) []string {
	return append(all, slices.DeleteFunc(slices.Clone(more), sets.New(all...).Has)...)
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
