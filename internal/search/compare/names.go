package compare

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/steadyenv/steadyenv/internal/api/facts"
	"github.com/steadyenv/steadyenv/internal/api/history"
)

const (
	// The server cuts a prefix to longestPrefix, and adds suffixLength characters.
	longestPrefix, suffixLength = 58, 5
	// A shorter word could be anywhere by chance, and so is never taken for a drawn one.
	shortestDrawn = 4
)

var (
	wordPattern = regexp.MustCompile(`[a-zA-Z0-9*]+`)
	uidPattern  = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
)

// ID is equal for the objects of different runs that stand for each other. Its names have * for what is generated or drawn.
type ID struct {
	Resource, Namespace, Name string
	// Owner is set for a name with a *.
	Owner string
}

func (id ID) String() string {
	text := id.Resource + " " + path.Join(id.Namespace, id.Name)
	if id.Owner != "" {
		text += " of " + id.Owner
	}
	return text
}

// ordinal matches a number in a name, which may be padded with zeros behind a letter, as in "-r007".
var ordinal = regexp.MustCompile(`-([a-z]0)?\d+\b`)

// Series returns the ID that numbered objects have in common, such as db-N for db-0 and db-1.
func (id ID) Series() ID {
	id.Name = ordinal.ReplaceAllString(id.Name, "-N")
	return id
}

// Names has the random words in the names of one run, each with what stands for it.
type Names map[string]string

// Plain returns a name as it is in every run.
func (n Names) Plain(name string) string {
	return withoutTimes(n.replace(uidPattern.ReplaceAllString(name, "*")), "*")
}

// PlainText returns any text without random words, UIDs and times.
func (n Names) PlainText(text string) string {
	return withoutTimes(n.replace(uidPattern.ReplaceAllString(text, "(a UID)")), aTime)
}

func (n Names) replace(text string) string {
	if len(n) == 0 {
		return text
	}
	return wordPattern.ReplaceAllStringFunc(text, func(word string) string {
		if plain, random := n[word]; random {
			return plain
		}
		return word
	})
}

// Identify returns what stands for an object in every run.
func (n Names) Identify(key history.Object, o *facts.Object) ID {
	id := ID{Resource: key.Resource, Namespace: n.Plain(key.Namespace), Name: n.Plain(key.Name)}
	if id.Name != key.Name {
		id.Owner = n.Plain(o.Owner)
	}
	return id
}

// learnGenerated passes over such as a StatefulSet's pod, which has a prefix and yet a fixed name.
func (n Names) learnGenerated(c facts.Creation) {
	prefix := c.GenerateName[:min(len(c.GenerateName), longestPrefix)]
	if prefix != "" && strings.HasPrefix(c.Name, prefix) && len(c.Name) == len(prefix)+suffixLength {
		word := c.Name[strings.LastIndexAny(prefix, "-.:_")+1:]
		if len(word) >= suffixLength {
			n[word] = word[:len(word)-suffixLength] + "*"
		}
	}
}

// drawnNames is what is known of the names that an operator or a step draws itself.
type drawnNames struct {
	// patterns has, for each resource, names with a * for each word that is drawn.
	patterns map[string][]string
	// fixed has the words of the names that two runs have had in common, such as a hash. They are never drawn ones.
	fixed sets.Set[string]
}

func (d *drawnNames) of(s *facts.State) Names {
	n := Names{}
	for _, c := range s.Created {
		n.learnGenerated(c)
		if len(d.patterns[c.Resource]) == 0 {
			continue
		}
		name := n.Plain(c.Name)
		for _, pattern := range d.patterns[c.Resource] {
			if common, drawn := d.align(name, pattern); common == pattern {
				for _, word := range drawn {
					n[word] = "*"
				}
				break
			}
		}
	}
	return n
}

// align returns name with a * for each word in which other differs, and those words.
// It returns nothing if the two differ in another way, or in a word that is short or fixed.
func (d *drawnNames) align(name, other string) (pattern string, drawn []string) {
	if wordPattern.ReplaceAllString(name, "w") != wordPattern.ReplaceAllString(other, "w") {
		return "", nil
	}
	others, fits := wordPattern.FindAllString(other, -1), true
	pattern = wordPattern.ReplaceAllStringFunc(name, func(word string) string {
		theirs := others[0]
		others = others[1:]
		if word == theirs {
			return word
		}
		fits, drawn = fits && d.mayBeDrawn(word) && (theirs == "*" || d.mayBeDrawn(theirs)), append(drawn, word)
		return "*"
	})
	if !fits {
		return "", nil
	}
	return pattern, drawn
}

func (d *drawnNames) mayBeDrawn(word string) bool {
	return len(word) >= shortestDrawn && !d.fixed.Has(word)
}

// learn finds the patterns that explain why two runs of one script have created objects of different names.
func (d *drawnNames) learn(a, b *facts.State) (learnt bool) {
	for {
		inA, inB := d.createdNames(a), d.createdNames(b)
		common := sets.New(inA...).Intersection(sets.New(inB...))
		for key := range common {
			d.fixed.Insert(wordPattern.FindAllString(key.Name, -1)...)
		}
		resource, pattern := d.closestPair(slices.DeleteFunc(inA, common.Has), slices.DeleteFunc(inB, common.Has))
		if pattern == "" {
			return learnt
		}
		d.patterns[resource], learnt = append(d.patterns[resource], pattern), true
	}
}

func (d *drawnNames) createdNames(s *facts.State) (keys []history.Object) {
	n := d.of(s)
	for _, c := range s.Created {
		if s.Objects[c.Object].IsOurs() {
			keys = append(keys, history.Object{Resource: c.Resource, Name: n.Plain(c.Name)})
		}
	}
	return keys
}

// closestPair takes the names in the order of their creation, since later ones are often made from earlier ones.
func (d *drawnNames) closestPair(onlyA, onlyB []history.Object) (resource, best string) {
	for _, a := range onlyA {
		for _, b := range onlyB {
			if a.Resource != b.Resource {
				continue
			}
			pattern, _ := d.align(a.Name, b.Name)
			isNew := pattern != "" && !slices.Contains(d.patterns[a.Resource], pattern)
			if isNew && (best == "" || strings.Count(pattern, "*") < strings.Count(best, "*")) {
				best = pattern
			}
		}
		if best != "" {
			return a.Resource, best
		}
	}
	return "", ""
}
