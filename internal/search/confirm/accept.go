package confirm

import (
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/search/plan"
	"github.com/steadyenv/steadyenv/internal/search/rules"
)

// CaseSeparator stands between the identity of a finding and the name of a case that shows it.
const CaseSeparator = " # "

// Accepted is the lines that name known findings.
type Accepted []Line

// Line is one of those. It has an identity, perhaps with a case, or else a case, perhaps with a key in format 1.
type Line struct {
	Text     string
	ID, Case string
	// key is nil unless the line is in format 1.
	key *format1Key
}

// ParseAccepted reads lines of Accept.
func ParseAccepted(texts []string) (all Accepted) {
	for _, text := range texts {
		line, trimmed := Line{Text: text}, strings.TrimSpace(text)
		if rule, _, _ := strings.Cut(trimmed, " "); rules.Named(rule) != nil {
			id, name, _ := strings.Cut(trimmed, CaseSeparator)
			line.ID, line.Case = strings.Join(strings.Fields(id), " "), strings.TrimSpace(name)
		} else if name, key, hasKey := strings.Cut(trimmed, format1Separator); hasKey {
			line.Case, line.key = strings.TrimSpace(name), parseFormat1(strings.TrimSpace(key))
		} else {
			line.Case = trimmed
		}
		all = append(all, line)
	}
	return all
}

// IsFormat1 reports whether the line is one that an earlier release has written.
func (l Line) IsFormat1() bool { return l.key != nil }

// NeedsCase reports whether only its case can tell which findings the line is about. Every shard then runs that case.
func (l Line) NeedsCase() bool { return l.ID == "" && (l.key == nil || l.key.needsCase) }

// Names reports whether the line is about a sighting.
func (l Line) Names(seen *Sighting) bool {
	if l.ID != "" {
		return l.ID == seen.ID
	}
	return (!l.NeedsCase() || l.Case == seen.CaseName()) && (l.key == nil || l.key.names(seen))
}

// Covers reports whether any line is about a sighting.
func (all Accepted) Covers(seen *Sighting) bool {
	return slices.ContainsFunc(all, func(l Line) bool { return l.Names(seen) })
}

// lacks reports whether a line is about a case, and about none of its sightings.
func (all Accepted) lacks(c plan.Case, sightings []*Sighting) bool {
	return slices.ContainsFunc(all, func(l Line) bool { return l.Case == c.Name && !slices.ContainsFunc(sightings, l.Names) })
}
