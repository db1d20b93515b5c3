package search

import (
	"slices"
	"strings"
)

// acceptSeparator stands between a case's name and the key of one of its differences.
const acceptSeparator = " => "

// accept is one line of Accept. Without a key, it is for all that its case shows.
type accept struct{ line, name, key string }

// AcceptedCase returns the name of the case in a line of Accept.
func AcceptedCase(line string) string { return parseAccepts([]string{line})[0].name }

func parseAccepts(lines []string) (accepts []accept) {
	for _, line := range lines {
		name, key, _ := strings.Cut(strings.TrimSpace(line), acceptSeparator)
		accepts = append(accepts, accept{line, strings.TrimSpace(name), strings.TrimSpace(key)})
	}
	return accepts
}

func (a accept) names(seen *sighting) bool {
	return a.name == seen.entry.Name && (a.key == "" || a.key == seen.Key)
}

// isAccepted reports whether a line of Accept names the same difference, for a case of the same family. It needs the lock.
func (s *search) isAccepted(seen *sighting) bool {
	return slices.ContainsFunc(s.accepts, func(a accept) bool {
		return a.names(seen) || slices.ContainsFunc(s.sightings, func(other *sighting) bool {
			// What goes wrong in the baseline is no case's fault.
			related := other.entry.Family == seen.entry.Family || other.entry.isBaseline()
			return a.names(other) && other.Key == seen.Key && related
		})
	})
}

func (e *entry) isBaseline() bool { return e.Try == nil }

// lacksAccepted reports whether a line of Accept is about the case, and not about this outcome of it.
func (s *search) lacksAccepted(e *entry, outcome Outcome) bool {
	return s.cfg.Replay == "" && slices.ContainsFunc(s.accepts, func(a accept) bool {
		shown := slices.ContainsFunc(outcome.Differences, func(d Difference) bool { return a.names(&sighting{Difference: d, entry: e}) })
		return a.name == e.Name && (outcome.Skipped || !shown)
	})
}

// unmatched returns the lines of Accept that match nothing, although their case was tried or does not exist. It needs the lock.
func (s *search) unmatched() (lines []string) {
	for _, a := range s.accepts {
		untried := slices.ContainsFunc(s.entries, func(e *entry) bool { return e.Name == a.name && !e.tried })
		unconfirmed := slices.ContainsFunc(s.unconfirmed, func(text string) bool { return strings.HasPrefix(text, a.name+": ") })
		if !untried && !s.learnt.baselines[a.name] && !unconfirmed && !slices.ContainsFunc(s.sightings, a.names) {
			lines = append(lines, a.line)
		}
	}
	return lines
}
