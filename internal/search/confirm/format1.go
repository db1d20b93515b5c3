package confirm

import (
	"regexp"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/objdiff"
	"github.com/steadyenv/steadyenv/internal/search/rules"
)

// format1Separator stands between a case's name and the key of one of its differences.
const format1Separator = " => "

// format1Key is what the key of a line in format 1, which is an English sentence, says of a finding.
type format1Key struct {
	rules           []*rules.Rule
	resource, field string
	// needsCase is set if the sentence names no resource, so that the line is about what its own case shows of those rules.
	needsCase bool
}

var (
	routes  = []*rules.Rule{rules.ChildMissing, rules.ChildLeftOver, rules.ChangeIgnored}
	raced   = []*rules.Rule{rules.RaceEndsWrong, rules.RaceRepeatsWork, rules.Unrepeatable, rules.ValueComesBack}
	trouble = []*rules.Rule{rules.WriteRefused, rules.ReconcileFails}
)

// format1Sentences has each sentence that format 1 has for a finding, with the rules that find the same now.
var format1Sentences = []struct {
	pattern string
	rules   []*rules.Rule
}{
	{`the operator panicked.*|a panic at .*`, []*rules.Rule{rules.Panic}},
	{`the operator failed: .*`, []*rules.Rule{rules.OperatorExits, rules.RequestDenied}},
	{`the operator did not settle: .*`, []*rules.Rule{rules.WriteLoop, rules.NeverSettles}},
	{`Always failed: .*`, []*rules.Rule{rules.InvariantBroken}},
	{`Check failed: .*`, []*rules.Rule{rules.CheckFails}},
	{`step \d+.* failed: .*`, []*rules.Rule{rules.StepFails, rules.Panic}},
	{`the server refuses its (?P<resource>\S+): .*`, []*rules.Rule{rules.WriteRefused}},
	{`.* keeps failing: .*|it is stuck after damage to its \S+`, trouble},
	{`two of \S+ collide .*`, append([]*rules.Rule{rules.NeighboursCollide}, trouble...)},
	{`the second of \S+ with one name differs from the first`, routes},
	{`(?P<resource>\S+) never go, .*`, []*rules.Rule{rules.DeletionStuck}},
	{`(?P<resource>\S+) are left after the deletion of \S+`, []*rules.Rule{rules.ChildLeaked}},
	{`(?P<resource>\S+) are missing or left over after a change`, routes},
	{`the children keep labels or annotations that were taken back|the children's metadata does not follow a change`, routes},
	{`(?:(?P<field>\S+) of )?(?P<resource>\S+) \S+ does not follow a change`, routes},
	{`it does not notice changes to (?P<resource>\S+)`, []*rules.Rule{rules.ChangeUnnoticed}},
	{`it changes (?P<resource>\S+) .*with no cause`, []*rules.Rule{rules.ChangesAtRest}},
	{`\S+ of (?P<resource>\S+) is behind`, []*rules.Rule{rules.GenerationBehind}},
	{`\S+ do not recover from a refused change`, append([]*rules.Rule{rules.StatusNotRecovered}, routes...)},
	{`(?P<resource>\S+) lose something in version \S+`, []*rules.Rule{rules.VersionLosesField}},
	{`old (?P<resource>\S+) can no longer be updated`, []*rules.Rule{rules.UpgradeFreezes}},
	{`the upgrade (?:replaces|changes the pod template of) (?P<resource>\S+) .*`, []*rules.Rule{rules.UpgradeDisturbs}},
}

// format1Difference matches the key of a difference from an undisturbed run, which is the difference's own.
var format1Difference = regexp.MustCompile(` (is missing|is extra|differs in .*|is no longer a copy in .*|is made too often|is not replaced)$`)

func parseFormat1(sentence string) *format1Key {
	for _, known := range format1Sentences {
		pattern := regexp.MustCompile(`^(?:` + known.pattern + `)$`)
		if match := pattern.FindStringSubmatchIndex(sentence); match != nil {
			part := func(name string) string { return string(pattern.ExpandString(nil, "${"+name+"}", sentence, match)) }
			key := &format1Key{rules: known.rules, resource: part("resource"), field: part("field")}
			if strings.HasPrefix(sentence, "the children") {
				key.field = "metadata"
			}
			key.needsCase = key.resource == "" && key.field == ""
			return key
		}
	}
	if format1Difference.MatchString(sentence) {
		return &format1Key{rules: raced, field: sentence}
	}
	return &format1Key{needsCase: true}
}

func (k *format1Key) names(seen *Sighting) bool {
	switch {
	case !slices.Contains(k.rules, seen.Rule):
		return false
	case slices.Equal(k.rules, raced):
		return k.field == seen.Difference.Key()
	case k.resource == "" && k.field != "":
		return rules.IsLabelOrAnnotation(seen.Difference.Field.Path) || objdiff.Within(seen.Field, k.field)
	}
	return (k.resource == "" || k.resource == seen.Object.Resource) && (k.field == "" || objdiff.Within(seen.Field, k.field))
}
