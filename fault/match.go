package fault

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/steadyenv/steadyenv/internal/api/tap"

	"k8s.io/apimachinery/pkg/api/validation/path"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/steadyenv/steadyenv/internal/api/request"
)

// Match selects requests, or for [HoldEvents] objects. Empty fields match all.
//
// Resource takes kubectl's spelling, in the plural: "pods", "jobs.batch",
// "jobs.batch/status". Without a group it matches in any group, and without a
// subresource it matches none; "pods/*" matches pods and all their subresources.
// Verb is as in [Request]. In a Name or Namespace, "*" stands for any text, such as
// what the server adds to a generated name. For a [Service], Name is a call's path.
type Match struct{ Verb, Resource, Namespace, Name string }

var (
	resourceSyntax = regexp.MustCompile(`^[a-z]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*(/([a-z]+|\*))?$`)
	allVerbs       = append([]string{"get", "list", "watch"}, request.WriteVerbs...)
)

func (m Match) check(verbs ...string) error {
	switch {
	case m.Verb != "" && !slices.Contains(verbs, m.Verb):
		return fmt.Errorf("the verb %q is not one of %q", m.Verb, verbs)
	case m.Resource != "" && !resourceSyntax.MatchString(m.Resource):
		return fmt.Errorf(`the resource %q is not spelled like "pods", "jobs.batch" or "jobs.batch/status"`, m.Resource)
	case m.Namespace != "" && len(validation.IsDNS1123Label(strings.ReplaceAll(m.Namespace, "*", "a"))) > 0:
		return fmt.Errorf("%q cannot be a namespace", m.Namespace)
	case !strings.HasPrefix(m.Name, "/") && len(path.IsValidPathSegmentName(m.Name)) > 0:
		return fmt.Errorf("%q cannot be an object's name", m.Name)
	}
	return nil
}

// checkWatch is check for the faults that apply to watches only.
func (m Match) checkWatch() error {
	if strings.Contains(m.Resource, "/") {
		return fmt.Errorf("a subresource such as %q cannot be watched", m.Resource)
	}
	return m.check("watch")
}

// Matches reports whether m selects the request.
func (m Match) Matches(r Request) bool {
	return fits(m.Verb, r.Verb) && m.matchesResource(r.Resource) && fits(m.Namespace, r.Namespace) && fits(m.Name, r.Name)
}

func (m Match) matches(x *tap.Exchange) bool {
	name := x.Name
	if x.GenerateName != "" {
		name = x.GenerateName + "*"
	}
	return m.Matches(Request{Verb: x.Verb, Resource: x.Spelled(), Namespace: x.Namespace, Name: name})
}

// matchesWrite leaves out what stores nothing, and the requests of an election.
func (m Match) matchesWrite(x *tap.Exchange) bool { return x.Stores && !x.Election && m.matches(x) }

// covers reports whether a list or watch can return objects that m selects.
func (m Match) covers(x *tap.Exchange) bool {
	return m.matchesResource(x.Resource) && (x.Namespace == "" || fits(m.Namespace, x.Namespace)) && (x.Name == "" || fits(m.Name, x.Name))
}

func (m Match) matchesResource(resource string) bool {
	if m.Resource == "" {
		return true
	}
	want, wantSub, _ := strings.Cut(m.Resource, "/")
	have, haveSub, _ := strings.Cut(resource, "/")
	plural, _, _ := strings.Cut(have, ".")
	return (wantSub == haveSub || wantSub == "*") && (want == have || want == plural)
}

func fits(want, have string) bool {
	parts := strings.Split(want, "*")
	if len(parts) == 1 {
		return want == "" || want == have
	}
	have, found := strings.CutPrefix(have, parts[0])
	for i := 1; found && i < len(parts)-1; i++ {
		_, have, found = strings.Cut(have, parts[i])
	}
	return found && strings.HasSuffix(have, parts[len(parts)-1])
}

func checkTimes(times int) error {
	if times < 0 {
		return fmt.Errorf("the number of times is %d; 0 means until removed", times)
	}
	return nil
}
