package compare

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
)

// aTime stands for any time.
const aTime = "(a time)"

const (
	clockSyntax = `\d\d:\d\d:\d\d([.,]\d+)?`
	zoneSyntax  = `( ?(Z|[+-]\d\d:?\d\d))?( [A-Z]{3,4}\b)?`
	monthSyntax = `(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)`
	daySyntax   = `((Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?`
)

var (
	timePattern = regexp.MustCompile(strings.Join([]string{
		`\d{4}[-/]\d\d[-/]\d\d[T _]\d\d[-:.]\d\d[-:.]\d\d([.,]\d+)?` + zoneSyntax + `( m=[+-][\d.]+)?`, // RFC 3339 and its relatives, and Go's own
		daySyntax + `\d\d?[ -]` + monthSyntax + `[ -]\d{2,4} ` + clockSyntax + zoneSyntax,              // RFC 1123
		daySyntax + monthSyntax + ` +\d\d? ` + clockSyntax + zoneSyntax + `( \d{4})?`,                  // the date command's
		`\b20\d\d[01]\d[0-3]\d[-Tt_]?[0-2]\d[0-5]\d[0-5]\d[Zz]?\b`,                                     // as in names and labels
	}, "|"))
	unixPattern = regexp.MustCompile(`\b\d{10}(\d{3}){0,3}(\.\d+)?\b`)
)

// mayHaveTime is much quicker than the patterns. Each of them has six digits with only dashes, colons or dots between them.
func mayHaveTime(text string) bool {
	digits := 0
	for _, c := range []byte(text) {
		if '0' <= c && c <= '9' {
			digits++
		} else if c != '-' && c != ':' && c != '.' {
			digits = 0
		}
		if digits == 6 {
			return true
		}
	}
	return false
}

// withoutTimes replaces each time in a text. The patterns are slow, so a long text is cut at characters that no time has.
func withoutTimes(text, by string) string {
	if !mayHaveTime(text) {
		return text
	}
	var all strings.Builder
	for text != "" {
		piece := text[:cmp.Or(strings.IndexAny(text, "\n\"<>")+1, len(text))]
		if text = text[len(piece):]; mayHaveTime(piece) {
			piece = replaceTimes(piece, by)
		}
		all.WriteString(piece)
	}
	return all.String()
}

func replaceTimes(text, by string) string {
	return unixPattern.ReplaceAllStringFunc(timePattern.ReplaceAllLiteralString(text, by), func(number string) string {
		seconds, _ := strconv.ParseInt(number[:10], 10, 64) // the pattern has ten digits
		// A number counts as a Unix time from 2025 to 2039, unless it is as round as an amount of memory.
		if 1.75e9 < seconds && seconds < 2.2e9 && seconds%1e6 != 0 && seconds%(1<<20) != 0 {
			return by
		}
		return number
	})
}
